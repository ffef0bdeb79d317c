"""Batch norm whose statistics span all ranks, on any device.

A norm keeps its class and its own `forward`, which may do more than normalise. The fused ops read
its mark, and any call of `F.batch_norm` inside its `forward` is answered from here.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from mcg.ops import native
from mcg.ops.norm.functions import fused_norm
from mcg.ops.norm.statistics import Norm

SYNC_BELOW = 8  # images in one rank's forward pass


def synchronize_norms(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            vars(module)["across_ranks"] = True
            module.register_forward_pre_hook(_enter)
            module.register_forward_hook(_leave, always_call=True)


class _AcrossRanks(TorchFunctionMode):
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        return (_batch_norm if function is F.batch_norm else function)(*args, **kwargs or {})


_MODE = _AcrossRanks()


def _enter(*_: Any) -> None:
    _MODE.__enter__()


def _leave(*_: Any) -> None:
    _MODE.__exit__(None, None, None)


def _batch_norm(
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    if not training:
        return F.batch_norm(x, running_mean, running_var, weight, bias, False, momentum, eps)
    tensors: Any = weight, bias, running_mean, running_var
    if native.has_kernel(x) and x.dim() == 4 and all(one is not None for one in tensors):
        counted = x.new_empty((), dtype=torch.int64)  # the module has counted this batch itself
        return fused_norm(x, [Norm._make((*tensors, counted, eps, momentum, True, True))], None)[0]
    rows = native.real(x).movedim(1, -1)
    axes = tuple(range(x.dim() - 1))
    count = _Sum.apply(rows.new_full((), x.numel() // x.shape[1]))
    mean = _Sum.apply(rows.sum(axes)) / count
    variance = _Sum.apply((rows - mean).square().sum(axes)) / count
    if running_mean is not None and running_var is not None:
        running_mean.lerp_(mean.detach(), momentum)
        running_var.lerp_(variance.detach() * count / (count - 1), momentum)
    rows = (rows - mean) * (variance + eps).rsqrt() * (1 if weight is None else weight)
    return (rows if bias is None else rows + bias).movedim(-1, 1).to(x.dtype)


class _Sum(torch.autograd.Function):
    """Over all ranks."""

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        dist.all_reduce(total := tensor.clone())
        return total

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        return _Sum.forward(ctx, grad)
