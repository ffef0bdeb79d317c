"""A 1×1 convolution and its batch norm as one affine map, in training, without running either.

The mean and variance of W x follow from the sum and the Gram matrix of x. The gradient that reaches
x through them is itself an affine map of x.
"""

import math
from typing import Any

import torch
from torch import Tensor

from mcg.ops import native
from mcg.ops.dense import linear
from mcg.ops.norm.spans import column_sums
from mcg.ops.norm.statistics import (
    MEAN,
    OFFSET,
    SCALE,
    SHIFT,
    SLOPE,
    Norm,
    gradient_terms,
    learned,
    learned_gradients,
    table_of,
)
from mcg.ops.registry import operator


def batch_affine(x: Tensor, weight: Tensor, norm: Norm) -> tuple[Tensor, Tensor]:
    """The weight and bias that `norm(conv(x))` amounts to on this batch, with their gradients.

    `x` is (B, C, H, W) and `weight` (O, C). The norm's running statistics are updated.
    """
    x = native.to_nhwc(native.storable(x))
    total, product, sums = _moments(x.detach(), weight.detach())
    table = table_of([norm], [x], sums)
    return _affine(x, weight, learned([norm]), table, total, product, norm.synced)


def _gram(rows: Tensor) -> Tensor:
    """In parts, since one product with so small a result would leave most cores idle."""
    count, channels = rows.shape
    parts = rows.view(math.gcd(count, max(16, 2**20 // channels**2)), -1, channels)
    if native.on_gpu(rows) and rows.itemsize == 2:
        return torch.bmm(parts.mT, parts, out_dtype=torch.float32).sum(0)
    parts = native.real(parts)
    return torch.bmm(parts.mT, parts).sum(0)


@operator("projection_moments")
def _moments(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The sum of x, the weight times x's Gram matrix, and the sums of W x and of its square."""
    with torch.autocast(x.device.type, enabled=False):
        rows, sums = x.flatten(0, 2), weight.new_empty(1, 2, len(weight))
        total, product = column_sums(rows), weight @ _gram(rows)
        torch.mv(weight, total, out=sums[0, 0])
        torch.sum(product * weight, 1, out=sums[0, 1])
    return total, product, sums


@torch.library.register_fake(_moments)
def _(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    outputs, inputs = weight.shape
    return (
        weight.new_empty(inputs),
        weight.new_empty(outputs, inputs),
        weight.new_empty(1, 2, outputs),
    )


@operator("projection_affine", differentiable=True)
def _affine(
    x: Tensor,
    weight: Tensor,
    learned: list[Tensor],
    table: Tensor,
    total: Tensor,
    product: Tensor,
    synced: bool,
) -> tuple[Tensor, Tensor]:
    return weight * table[SCALE, :, None], table[SHIFT].clone()


@torch.library.register_fake(_affine)
def _(x: Tensor, weight: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(weight), weight.new_empty(weight.shape[0])


@operator("projection_affine_backward")
def _affine_backward(
    grad_weight: Tensor,
    grad_bias: Tensor,
    x: Tensor,
    weight: Tensor,
    table: Tensor,
    total: Tensor,
    product: Tensor,
    synced: bool,
) -> tuple[Tensor, Tensor, Tensor]:
    with torch.autocast(x.device.type, enabled=False):
        along = (grad_weight * weight).sum(1).addcmul_(grad_bias, table[MEAN], value=-1)
        terms = gradient_terms(torch.stack([grad_bias, along])[None], table, synced)
        slope, offset = terms[SLOPE, :, None], terms[OFFSET]
        grad = (product * slope).addcmul_(grad_weight, table[SCALE, :, None]).addr_(offset, total)
        matrix, bias = weight.T @ (weight * slope), offset @ weight
        rounded = matrix.to(x.dtype)
        if rounded is not matrix:  # or the rounding, times x's mean, would move every pixel alike
            bias.addmv_(matrix - rounded, total, alpha=x.shape[3] / x.numel())
        return linear(x, rounded, bias.to(x.dtype)), grad, terms


@torch.library.register_fake(_affine_backward)
def _(
    grad_weight: Tensor, grad_bias: Tensor, x: Tensor, weight: Tensor, table: Tensor, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(weight.shape), table.new_empty(table[1:].shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
    x, weight, _, table, total, product, ctx.synced = inputs
    ctx.save_for_backward(x, weight, table, total, product)


def _backward(ctx: Any, grad_weight: Tensor, grad_bias: Tensor) -> tuple[Any, ...]:
    x, weight, terms = _affine_backward(grad_weight, grad_bias, *ctx.saved_tensors, ctx.synced)
    return x, weight, learned_gradients(terms, 1), None, None, None, None


torch.library.register_autograd(_affine, _backward, setup_context=_save)
