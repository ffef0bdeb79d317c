"""Small layers in their inference form."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mcg.model.folding.affine import Affine
from mcg.ops import native
from mcg.ops.dense import linear
from mcg.runtime.torch_private import linear_relu


class Mlp(nn.Module):
    """`layers.mlp`, with each ReLU in its layer. The last layer's outputs are padded to eights."""

    def __init__(self, plain: Sequence[Any] | nn.Sequential, dtype: torch.dtype) -> None:
        super().__init__()
        parts = list(plain)
        *hidden, last = map(Affine.of, parts[::2])
        self.hidden, self.last = [layer.to(dtype) for layer in hidden], last.padded().to(dtype)
        self.activations = nn.ModuleList(parts[1::2])

    def forward(self, x: Tensor) -> Tensor:
        rows = x.flatten(0, -2)
        for layer, activation in zip(self.hidden, self.activations, strict=True):
            fused = type(activation) is nn.ReLU and native.on_gpu(x)
            rows = linear_relu(rows, *layer) if fused else activation(linear(rows, *layer))
        return linear(rows, *self.last).unflatten(0, x.shape[:-1])


class Unfolded(nn.Module):
    """A block that has no rule, as it is: in float32, under autocast."""

    def __init__(self, plain: nn.Module, dtype: torch.dtype, device: torch.device) -> None:
        super().__init__()
        self.plain, self.dtype, self.device = plain, dtype, device

    def forward(self, *inputs: Any) -> Any:
        with torch.autocast(self.device.type, self.dtype, cache_enabled=False):
            return _cast(self.plain(*_cast(inputs, torch.float32)), self.dtype)


def _cast(value: Any, dtype: torch.dtype) -> Any:
    """Maps are cast. `Predictions`, whose boxes must stay float32, are not."""
    if type(value) in (list, tuple):
        return type(value)(_cast(one, dtype) for one in value)
    return value.to(dtype) if torch.is_tensor(value) and value.is_floating_point() else value
