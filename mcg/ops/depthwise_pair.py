"""A local and a dilated depthwise 3×3 convolution as one op, on NHWC maps.

With a norm's `table`, the convolutions see silu(norm(x)), which is never written to memory.
"""

from typing import Any

import torch
from torch import Tensor

from mcg.ops.native import kernels, real_dtype
from mcg.ops.norm.passes import ACTIVATIONS, normalize_backward
from mcg.ops.norm.spans import column_sums
from mcg.ops.norm.statistics import learned_gradients
from mcg.ops.registry import operator

DILATION, SQUARE = 2, 16  # as in the kernel, which takes a square of pixels at a time


def pack_filters(weight: Tensor, bias: Tensor) -> Tensor:
    """(20, C): 18 taps and 2 biases, from both convolutions' (2C, 1, 3, 3) and (2C,)."""
    taps = weight.reshape(2, -1, 9).transpose(1, 2).flatten(0, 1)
    return torch.cat([taps, bias.view(2, -1)])


def _empty_sums(x: Tensor, rows: int, channels: int) -> Tensor:
    squares = x.shape[0] * -(-x.shape[1] // SQUARE) * -(-x.shape[2] // SQUARE)
    return x.new_empty(squares, rows, channels, dtype=real_dtype(x))


def _affine(table: Tensor | None) -> Tensor | None:
    return None if table is None else table[:2]


@operator("depthwise_silu")
def depthwise_silu(x: Tensor, table: Tensor | None, filters: Tensor) -> Tensor:
    """(B, H, W, 2C), after SiLU. For inference, where the next norm is folded into the filters."""
    joint = _empty_joint(x)
    kernels.depthwise(x, _affine(table), filters, joint, None)
    return joint


@torch.library.register_fake(depthwise_silu)
def _empty_joint(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(*x.shape[:3], 2 * x.shape[3])


@operator("depthwise_pair", differentiable=True)
def depthwise_pair(
    x: Tensor, table: Tensor | None, learned: list[Tensor], filters: Tensor, synced: bool
) -> tuple[Tensor, Tensor]:
    """(B, H, W, 2C), and the partial sums that its norm needs. `learned` made the table."""
    outputs = _empty_outputs(x)
    kernels.depthwise(x, _affine(table), filters, *outputs)
    return outputs


@torch.library.register_fake(depthwise_pair)
def _empty_outputs(x: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _empty_joint(x), _empty_sums(x, 2, 2 * x.shape[3])


@operator("depthwise_pair_backward")
def _pair_backward(
    grad: Tensor, x: Tensor, table: Tensor | None, filters: Tensor
) -> tuple[Tensor, Tensor]:
    grad_x, sums = x.new_empty(x.shape), _empty_sums(x, *filters.shape)
    kernels.depthwise_backward(x, _affine(table), filters, grad.contiguous(), grad_x, sums)
    return grad_x, column_sums(sums.flatten(1)).view(filters.shape)


@torch.library.register_fake(_pair_backward)
def _(grad: Tensor, x: Tensor, table: Any, filters: Tensor) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), filters.new_empty(filters.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, table, _, filters, ctx.synced = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(x, table, filters)


def _backward(ctx: Any, grad: Tensor | None, _: Any) -> tuple[Any, ...]:
    x, table, filters = ctx.saved_tensors
    grad = _empty_joint(x).zero_() if grad is None else grad
    grad_x, grad_filters = _pair_backward(grad, x, table, filters)
    if table is None:
        return grad_x, None, [], grad_filters, None
    terms, grad_x = normalize_backward(
        [grad_x], x, None, table, [], [], ACTIVATIONS["silu"], ctx.synced
    )
    return grad_x, None, learned_gradients(terms, 1), grad_filters, None


torch.library.register_autograd(depthwise_pair, _backward, setup_context=_save)
