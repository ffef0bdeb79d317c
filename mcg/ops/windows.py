"""One head of cascaded group attention, within 7×7 windows."""

from typing import Any

import torch
from torch import Tensor

from mcg.ops import native
from mcg.ops.native import kernels, to_nchw, to_nhwc
from mcg.ops.norm.spans import column_sums
from mcg.ops.registry import operator

WINDOW = 7
MOST_KEY = 32  # channels, as in the kernel


def window_attention(projected: Tensor, query: Tensor, bias: Tensor) -> Tensor:
    """Attention among each window's cells: (windows, value channels, 7, 7).

    Args:
        projected: (windows, 2K + value channels, 7, 7): K unread channels, the keys, the values.
        query: (windows, K, 7, 7).
        bias: (49,), added to a logit by the cells' distance: 7 × rows + columns.
    """
    key, dtype = query.shape[1], native.autocast_dtype(projected)
    if not (
        native.has_kernel(projected) and key <= MOST_KEY and projected.shape[2:] == (WINDOW, WINDOW)
    ):
        return window_attention_reference(projected, query, bias)
    cells = (to_nhwc(native.storable(t.to(dtype))).flatten(1, 2) for t in (projected, query))
    return to_nchw(
        _attend(*cells, native.real(bias).contiguous()).unflatten(1, (WINDOW, WINDOW))
    ).to(dtype)


def window_attention_reference(projected: Tensor, query: Tensor, bias: Tensor) -> Tensor:
    width, side = query.shape[1], query.shape[2]
    key, value = projected[:, width : 2 * width].flatten(2), projected[:, 2 * width :].flatten(2)
    cell = torch.arange(side * side, device=bias.device)
    rows, columns = ((at[:, None] - at).abs() for at in (cell // side, cell % side))
    logits = query.flatten(2).mT @ key * width**-0.5 + bias[rows * side + columns]
    return (logits.softmax(-1).to(value.dtype) @ value.mT).mT.unflatten(2, (side, side))


@operator("window_attention", differentiable=True)
def _attend(projected: Tensor, query: Tensor, bias: Tensor) -> Tensor:
    output = _empty_output(projected, query, bias)
    kernels.window_attention(projected, query, bias, output)
    return output


@torch.library.register_fake(_attend)
def _empty_output(projected: Tensor, query: Tensor, bias: Tensor) -> Tensor:
    return query.new_empty(*query.shape[:2], projected.shape[2] - 2 * query.shape[2])


@operator("window_attention_backward")
def _attend_backward(
    grad: Tensor, projected: Tensor, query: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    grads = _empty_gradients(grad, projected, query, bias)[:2]
    biases = bias.new_empty(query.shape[:2])
    kernels.window_attention_backward(projected, query, bias, grad.contiguous(), *grads, biases)
    return grads[0], grads[1], column_sums(biases)


@torch.library.register_fake(_attend_backward)
def _empty_gradients(
    grad: Tensor, projected: Tensor, query: Tensor, bias: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return grad.new_empty(projected.shape), grad.new_empty(query.shape), bias.new_empty(bias.shape)


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


torch.library.register_autograd(
    _attend, lambda ctx, grad: _attend_backward(grad, *ctx.saved_tensors), setup_context=_save
)


@operator("cascade_head_", mutates=["inputs", "output"])
def cascade_head_(
    projected: Tensor, mix: Tensor, bias: Tensor, head: int, inputs: Tensor, output: Tensor
) -> None:
    """A whole head at inference, after its projection. Tensors are (windows, 49, channels).

    `mix` is (26, K): the query's depthwise 5×5 convolution and its bias. The result goes into this
    head's part of `output` through a ReLU, and is added to the next head's part of `inputs`.
    """
    kernels.cascade_head(projected, mix, bias, head, inputs, output)
