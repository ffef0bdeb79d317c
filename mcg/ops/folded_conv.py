"""A convolution for inference, with its bias, residual and activation fused in."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.gated_norm import affine_silu_

Activation = Literal["relu", "silu"] | None

_ONEDNN_NAMES: dict[Activation, str] = {"relu": "relu", "silu": "swish"}


def activate(x: Tensor, activation: Activation) -> Tensor:
    # SiLU's gradient needs its input, which autograd would copy if it were overwritten.
    inplace = activation == "relu" or not x.requires_grad
    return x if activation is None else getattr(F, activation)(x, inplace=inplace)


class FoldedConv(nn.Module):
    """activation(conv(x) + bias + residual), with "same" padding. It stays on its device."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        dtype: torch.dtype,
        activation: Activation = None,
        stride: int = 1,
        groups: int = 1,
    ) -> None:
        super().__init__()
        bias = weight.new_zeros(len(weight)) if bias is None else bias
        self.weight = weight.to(dtype).clone(memory_format=torch.channels_last)
        self.bias, self.activation = bias.to(dtype).contiguous(), activation
        self.affine = torch.stack([torch.ones_like(bias), bias]).float()
        self.stride, self.padding, self.groups = [stride] * 2, [weight.shape[2] // 2] * 2, groups
        self.onednn = (
            weight.is_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available()
        )
        self._packed: tuple[torch.Size, Tensor] | None = None

    def forward(self, x: Tensor, residual: Tensor | None = None) -> Tensor:
        x = x.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        fused = native.has_kernel(x) and x.numel() > 0
        if fused and self.onednn:
            return self._onednn(x, residual)
        geometry = self.stride, self.padding, [1, 1], self.groups
        fused = fused and x.is_cuda
        # cuDNN's fused kernels want whole 16-byte rows of channels.
        if fused and self.activation == "relu" and self.groups == 1 and x.shape[1] % 8 == 0:
            if residual is None:
                return torch.cudnn_convolution_relu(x, self.weight, self.bias, *geometry)
            residual = residual.to(x.dtype).contiguous(memory_format=torch.channels_last)
            return torch.cudnn_convolution_add_relu(
                x, self.weight, residual, 1, self.bias, *geometry
            )
        fused = fused and self.activation == "silu"
        y = F.conv2d(x, self.weight, None if fused else self.bias, *geometry)
        if residual is not None:
            y += residual
        if not fused:
            return activate(y, self.activation)
        affine_silu_(nhwc := native.to_nhwc(y), self.affine, [])
        return native.to_nchw(nhwc)

    def _onednn(self, x: Tensor, residual: Tensor | None) -> Tensor:
        """The fused ops that torch.compile itself emits, on weights laid out once."""
        geometry = self.padding, self.stride, [1, 1], self.groups
        packed = self._packed
        if packed is None or packed[0] != x.shape:
            weight = torch.ops.mkldnn._reorder_convolution_weight(self.weight, *geometry, x.shape)
            self._packed = packed = x.shape, weight
        convolve, name = torch.ops.mkldnn._convolution_pointwise, _ONEDNN_NAMES.get(self.activation)
        if residual is None:
            return convolve(x, packed[1], self.bias, *geometry, name or "none", [], "")
        arguments = x, residual, packed[1], self.bias, *geometry, "add", 1
        if self.activation == "silu":  # torch fuses only ReLU after a sum
            return activate(convolve.binary(*arguments, None, [], ""), "silu")
        return convolve.binary(*arguments, name, [], "")
