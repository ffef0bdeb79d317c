"""A convolution for inference, with its bias, residual, activation and a later sum fused in."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.native import to_nchw, to_nhwc
from mcg.ops.norm.functions import activate
from mcg.ops.norm.passes import ACTIVATIONS, Activation, affine_table, epilogue_, normalize
from mcg.ops.norm.statistics import SHIFT
from mcg.runtime.torch_private import onednn_conv, onednn_weight


def epilogue(
    y: Tensor,
    table: Tensor,
    activation: Activation,
    residual: Tensor | None = None,
    later: Tensor | None = None,
    parts: int = 1,
) -> list[Tensor]:
    """activation(y + bias + residual) + later in one pass, in `parts` by channel.

    `table` is the bias's `affine_table`. A residual of half the size is read as if upsampled.
    y may be overwritten.
    """
    if native.has_kernel(y) and y.numel():
        x = to_nhwc(native.storable(y))
        others = [None if t is None else to_nhwc(t.to(x.dtype)) for t in (residual, later)]
        if parts == 1:
            epilogue_(x, *others, table, ACTIVATIONS[activation])
        outputs = (
            [x]
            if parts == 1
            else normalize(x, *others, table, [], [], ACTIVATIONS[activation], parts, False)
        )
        return [to_nchw(output).to(y.dtype) for output in outputs]
    total = y + table[SHIFT, :, None, None]
    if residual is not None:
        total += (
            residual if residual.shape == y.shape else F.interpolate(residual, scale_factor=2.0)
        )
    total = activate(total, activation)
    return list((total if later is None else total + later).to(y.dtype).chunk(parts, 1))


class FoldedConv(nn.Module):
    """activation(conv(x) + bias + residual) + later, with "same" padding. It stays on its device.

    An input with fewer channels than the weight is padded with zeros.
    """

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
        self.weight = weight.to(dtype).clone(memory_format=torch.channels_last)
        self.bias, self.activation = (
            None if bias is None else bias.to(dtype).contiguous(),
            activation,
        )
        self.table = affine_table(weight.new_zeros(len(weight)) if bias is None else bias)
        self.stride, self.padding, self.groups = (
            [stride] * 2,
            [(weight.shape[2] - 1) // 2] * 2,
            groups,
        )
        self.pointwise = weight.shape[2] == stride == groups == 1
        self.onednn = (
            not native.on_gpu(weight)
            and weight.is_cpu
            and dtype in (torch.float32, torch.bfloat16)
            and torch.backends.mkldnn.is_available()
        )
        # cuDNN's fused kernels want whole 16-byte rows of channels.
        self.cudnn = (
            native.on_gpu(weight)
            and activation == "relu"
            and groups == 1
            and weight.shape[0] % 8 == weight.shape[1] % 8 == 0
        )
        if self.cudnn and self.bias is None:
            self.bias = self.table[SHIFT].to(dtype)  # or torch fills one at every call
        self._packed: tuple[torch.Size, Tensor] | None = None

    def forward(
        self, x: Tensor, residual: Tensor | None = None, later: Tensor | None = None
    ) -> Tensor:
        if missing := self.weight.shape[1] * self.groups - x.shape[1]:
            x = to_nchw(F.pad(to_nhwc(x), (0, missing)))
        x = x.to(self.weight.dtype).contiguous(memory_format=torch.channels_last)
        if residual is not None:
            residual = residual.to(x.dtype).contiguous(memory_format=torch.channels_last)
        if later is None and native.has_kernel(x) and x.numel():
            # torch fuses a sum only into a dense convolution whose layout is beyond doubt.
            sums = self.activation != "silu" and self.groups == 1 and x.shape[2:] != (1, 1)
            if self.onednn and (residual is None or sums):
                return self._onednn(x, self.bias, self.activation, residual)
            if self.cudnn:
                geometry = self.stride, self.padding, [1, 1], self.groups
                if residual is None:
                    return torch.cudnn_convolution_relu(x, self.weight, self.bias, *geometry)
                return torch.cudnn_convolution_add_relu(
                    x, self.weight, residual, 1, self.bias, *geometry
                )
            if (
                self.activation is None
                and residual is None
                and (self.pointwise or self.bias is None)
            ):
                return self._product(x, self.bias)
        return epilogue(self._product(x, None), self.table, self.activation, residual, later)[0]

    def _product(self, x: Tensor, bias: Tensor | None) -> Tensor:
        if self.onednn and native.has_kernel(x) and x.numel():
            return self._onednn(x, bias, None, None)
        if self.pointwise:  # cuBLASLt takes the bias too
            return to_nchw(F.linear(to_nhwc(x), self.weight.flatten(1), bias))
        return F.conv2d(x, self.weight, bias, self.stride, self.padding, 1, self.groups)

    def _onednn(
        self, x: Tensor, bias: Tensor | None, activation: Activation, residual: Tensor | None
    ) -> Tensor:
        geometry, packed = (self.padding, self.stride, [1, 1], self.groups), self._packed
        if packed is None or packed[0] != x.shape:
            self._packed = packed = x.shape, onednn_weight(self.weight, geometry, x.shape)
        return onednn_conv(x, packed[1], bias, geometry, activation, residual)
