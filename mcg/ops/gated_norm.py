"""Batch norm, SiLU and an optional channel gate as one op, on NHWC maps.

`gate` is empty, or the weight and bias of the gate's two linear layers.
"""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional as F

from mcg.ops.native import kernels, real_dtype
from mcg.ops.registry import operator
from mcg.ops.spans import empty_sums, spans_per_image


@operator("channel_moments")
def channel_moments(x: Tensor, synced: bool) -> Tensor:
    """(2, C): mean and biased variance, over all ranks' equal batches if `synced`."""
    sums = empty_sums(x, 2)
    kernels.moments(x, sums)
    shift, square = sums.sum((0, 1)) / (x.numel() // x.shape[3])
    moments = torch.stack([x[0, 0, 0] + shift, (square - shift * shift).clamp(min=0)])
    if not synced:
        return moments
    ranks = moments.new_zeros(dist.get_world_size(), *moments.shape)
    ranks[dist.get_rank()] = moments
    dist.all_reduce(ranks)  # as a gather, which gloo lacks on a GPU
    between, mean = torch.var_mean(ranks[:, 0], 0, correction=0)
    return torch.stack([mean, ranks[:, 1].mean(0) + between])


@torch.library.register_fake(channel_moments)
def _(x: Tensor, synced: bool) -> Tensor:
    return x.new_empty(2, x.shape[3], dtype=real_dtype(x))


def norm_affine(moments: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """(2, C): the scale and shift that batch norm amounts to."""
    scale = weight * (moments[1] + eps).rsqrt()
    return torch.stack([scale, bias - moments[0] * scale])


def _gate_layers(pooled: Tensor, gate: list[Tensor]) -> tuple[Tensor, Tensor]:
    with torch.autocast(pooled.device.type, enabled=False):
        hidden = F.linear(pooled, gate[0], gate[1]).relu_()
        return hidden, F.linear(hidden, gate[2], gate[3]).sigmoid_()


def _activate(x: Tensor, affine: Tensor, gate: list[Tensor], output: Tensor) -> Tensor:
    """Fills `output`, and returns the gate's input, if any: (B, C)."""
    pooled, factor = affine.new_empty(0), None
    if gate:
        sums = empty_sums(x, 1)
        kernels.pool(x, affine, sums)
        pooled = sums.sum((1, 2)) / (x.shape[1] * x.shape[2])
        factor = _gate_layers(pooled, gate)[1]
    kernels.activate(x, affine, factor, spans_per_image(x), output)
    return pooled


@operator("affine_silu_", mutates=["x"])
def affine_silu_(x: Tensor, affine: Tensor, gate: list[Tensor]) -> None:
    """The inference form, in place."""
    _activate(x, affine, gate, x)


@operator("norm_silu", differentiable=True)
def norm_silu(
    x: Tensor,
    moments: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate: list[Tensor],
    eps: float,
    of_batch: bool,
    synced: bool,
) -> tuple[Tensor, Tensor]:
    """Returns the output and the gate's input.

    `of_batch` says that `moments` is `channel_moments(x, synced)`, so that the gradient of `x`
    takes in the path through them.
    """
    output = x.new_empty(x.shape)
    return output, _activate(x, norm_affine(moments, weight, bias, eps), gate, output)


@torch.library.register_fake(norm_silu)
def _(
    x: Tensor, moments: Tensor, weight: Tensor, bias: Tensor, gate: list[Tensor], *_: Any
) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), moments.new_empty((x.shape[0], x.shape[3]) if gate else (0,))


def _gate_backward(
    grad_factor: Tensor, pooled: Tensor, gate: list[Tensor]
) -> tuple[Tensor, Tensor, list[Tensor]]:
    """Returns the gate's factor, the gradient of its input, and those of its parameters."""
    hidden, factor = _gate_layers(pooled, gate)
    with torch.autocast(pooled.device.type, enabled=False):
        second = grad_factor * factor * (1 - factor)
        first = second @ gate[2] * (hidden > 0)
        grads = [first.T @ pooled, first.sum(0), second.T @ hidden, second.sum(0)]
        return factor, first @ gate[0], grads


@operator("norm_silu_backward")
def _norm_silu_backward(
    grad: Tensor,
    pooled: Tensor,
    x: Tensor,
    moments: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate: list[Tensor],
    eps: float,
    of_batch: bool,
    synced: bool,
) -> list[Tensor]:
    """The gradients of x, weight, bias and the gate's parameters."""
    grad, affine = grad.contiguous(), norm_affine(moments, weight, bias, eps)
    mean, inverse_std = moments[0], (moments[1] + eps).rsqrt()
    partial = empty_sums(x, 5 if gate else 2)
    kernels.gradient_sums(x, affine, mean, grad, partial)
    sums, pixels = partial.sum(1), x.shape[1] * x.shape[2]
    factor, grad_pooled, gate_grads = None, None, list[Tensor]()
    if gate:
        factor, grad_pooled, gate_grads = _gate_backward(sums[:, 4], pooled, gate)
        grad_pooled /= pixels
        sums = sums[:, :2] * factor[:, None] + sums[:, 2:4] * grad_pooled[:, None]
    # With z the normalised map: the sums of its gradient, alone and times (x - mean).
    totals = sums.sum(0)
    grad_weight, grad_bias = totals[1] * inverse_std, totals[0].clone()
    if synced:
        dist.all_reduce(totals)
        totals /= dist.get_world_size()
    totals *= affine[0] * (-1 / (x.shape[0] * pixels) if of_batch else 0)
    terms = torch.stack([mean, totals[1] * inverse_std.square(), totals[0]])
    grad_x = x.new_empty(x.shape)
    kernels.input_gradient(x, affine, terms, factor, grad_pooled, grad, spans_per_image(x), grad_x)
    return [grad_x, grad_weight, grad_bias, *gate_grads]


@torch.library.register_fake(_norm_silu_backward)
def _(
    grad: Tensor,
    pooled: Tensor,
    x: Tensor,
    moments: Tensor,
    weight: Tensor,
    bias: Tensor,
    gate: list[Tensor],
    *_: Any,
) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor in (x, weight, bias, *gate)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.save_for_backward(output[1], *inputs[:4], *inputs[4])
    ctx.options = inputs[5:]


def _backward(ctx: Any, grad: Tensor, _: Tensor) -> tuple[Any, ...]:
    saved = ctx.saved_tensors
    x, weight, bias, *gate = _norm_silu_backward(grad, *saved[:5], list(saved[5:]), *ctx.options)
    return x, None, weight, bias, gate, None, None, None


torch.library.register_autograd(norm_silu, _backward, setup_context=_save)
