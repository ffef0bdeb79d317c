"""A local and a dilated depthwise 3×3 convolution as one op, on NHWC maps."""

from typing import Any

import torch
from torch import Tensor

from mcg.ops.native import kernels
from mcg.ops.registry import operator
from mcg.ops.spans import empty_sums, spans_per_image


def pack_filters(weight: Tensor, bias: Tensor) -> Tensor:
    """(20, C): 18 taps and 2 biases, from both convolutions' (2C, 1, 3, 3) and (2C,)."""
    taps = weight.reshape(2, -1, 9).transpose(1, 2).flatten(0, 1)
    return torch.cat([taps, bias.view(2, -1)])


@operator("depthwise_pair", differentiable=True)
def depthwise_pair(x: Tensor, filters: Tensor, dilation: int, activate: bool) -> Tensor:
    """(B, H, W, 2C). `activate` adds SiLU, for inference only."""
    joint = _empty_joint(x, filters, dilation, activate)
    kernels.depthwise(x, filters, dilation, activate, spans_per_image(x), joint)
    return joint


@torch.library.register_fake(depthwise_pair)
def _empty_joint(x: Tensor, filters: Tensor, dilation: int, activate: bool) -> Tensor:
    return x.new_empty(*x.shape[:3], 2 * x.shape[3])


@operator("depthwise_pair_backward")
def _pair_backward(
    grad: Tensor, x: Tensor, filters: Tensor, dilation: int
) -> tuple[Tensor, Tensor]:
    grad_x, sums = x.new_empty(x.shape), empty_sums(x, len(filters))
    kernels.depthwise_backward(x, filters, dilation, grad.contiguous(), grad_x, sums)
    return grad_x, sums.sum((0, 1))


@torch.library.register_fake(_pair_backward)
def _(grad: Tensor, x: Tensor, filters: Tensor, dilation: int) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), filters.new_empty(filters.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, filters, ctx.dilation, activate = inputs
    if activate:
        raise RuntimeError("depthwise_pair has no gradient with activate=True")
    ctx.save_for_backward(x, filters)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_pair_backward(grad, *ctx.saved_tensors, ctx.dilation), None, None


torch.library.register_autograd(depthwise_pair, _backward, setup_context=_save)
