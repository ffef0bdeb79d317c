"""Multi-scale deformable attention."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.native import kernels
from mcg.ops.registry import operator

Shapes = Sequence[tuple[int, int]]


def deformable_attention(value: Tensor, shapes: Shapes, xy: Tensor, weights: Tensor) -> Tensor:
    """Each head's weighted sum of bilinear samples, zero outside the maps: (B, Q, heads, D).

    Args:
        value: (B, tokens, heads, D): the levels' pixels, row by row. With one head, all share it.
        shapes: each level's height and width.
        xy: (B, Q, heads, levels, points, 2), where 0 and 1 are a map's outer edges.
        weights: (B, Q, heads, levels, points).
    """
    xy, weights = (t.to(native.real_dtype(value)).contiguous() for t in (xy, weights))
    value = value.to(native.autocast_dtype(value))
    if not native.has_kernel(value):
        return deformable_attention_reference(value, shapes, xy, weights)
    sides = [side for shape in shapes for side in shape]
    return attend(native.storable(value).contiguous(), sides, xy, weights).to(value.dtype)


def deformable_attention_reference(
    value: Tensor, shapes: Shapes, xy: Tensor, weights: Tensor
) -> Tensor:
    batch, queries, heads = weights.shape[:3]
    levels = native.real(value).split([height * width for height, width in shapes], 1)
    # (B, value heads, the other heads, Q, levels, points). grid_sample makes NaN of infinity.
    grid = (2 * xy.clamp(-1, 2) - 1).transpose(1, 2).unflatten(1, (value.shape[2], -1))
    samples = [
        F.grid_sample(
            level.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, shape),
            grid[:, :, :, :, i].flatten(2, 3).flatten(0, 1),
            align_corners=False,
        )
        for i, (level, shape) in enumerate(zip(levels, shapes, strict=True))
    ]
    shares = weights.transpose(1, 2).unflatten(1, (value.shape[2], -1)).flatten(4)
    total = (torch.cat(samples, 3) * shares.flatten(2, 3).flatten(0, 1)[:, None]).sum(3)
    total = total.transpose(1, 2).reshape(batch, heads, queries, value.shape[3])
    return total.transpose(1, 2).to(value.dtype)


@operator("deformable_attention", differentiable=True)
def attend(value: Tensor, sides: list[int], xy: Tensor, weights: Tensor) -> Tensor:
    output = _empty_output(value, sides, xy, weights)
    kernels.attend(value, sides, xy, weights, output)
    return output


@torch.library.register_fake(attend)
def _empty_output(value: Tensor, sides: list[int], xy: Tensor, weights: Tensor) -> Tensor:
    return value.new_empty(*weights.shape[:3], value.shape[3])


@operator("deformable_attention_backward")
def _attend_backward(
    grad: Tensor, value: Tensor, xy: Tensor, weights: Tensor, sides: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    native.check_atomics_allowed(value, "deformable_attention")
    grads = xy.new_zeros(value.shape), xy.new_empty(xy.shape), xy.new_empty(weights.shape)
    kernels.attend_backward(value, sides, xy, weights, grad.contiguous(), *grads)
    return grads[0].to(value.dtype), grads[1], grads[2]


@torch.library.register_fake(_attend_backward)
def _(
    grad: Tensor, value: Tensor, xy: Tensor, weights: Tensor, sides: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    return value.new_empty(value.shape), xy.new_empty(xy.shape), xy.new_empty(weights.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    value, ctx.sides, xy, weights = inputs
    ctx.save_for_backward(value, xy, weights)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_value, grad_xy, grad_weights = _attend_backward(grad, *ctx.saved_tensors, ctx.sides)
    return grad_value, None, grad_xy, grad_weights


torch.library.register_autograd(attend, _backward, setup_context=_save)
