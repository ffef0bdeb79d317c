"""A sum and its layer norm as one op."""

from typing import Any

import torch
from torch import Tensor, nn

from mcg.ops import native
from mcg.ops.native import kernels
from mcg.ops.norm.spans import column_sums
from mcg.ops.registry import operator


def add_layer_norm(x: Tensor, y: Tensor, norm: Any) -> Tensor:
    """`norm(x + y)` for maps of one shape. Under autocast the result takes its type."""
    usual = type(norm) is nn.LayerNorm
    if not (native.has_kernel(x) and usual and norm.bias is not None and norm.weight.dim() == 1):
        return norm(x + y)
    dtype = native.autocast_dtype(x)
    rows = (native.storable(t.to(dtype)).contiguous().flatten(0, -2) for t in (x, y))
    parameters = native.real(norm.weight), native.real(norm.bias)
    return _layer_norm(*rows, *parameters, norm.eps).view(x.shape).to(dtype)


@operator("add_layer_norm", differentiable=True)
def _layer_norm(x: Tensor, y: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    output = x.new_empty(x.shape)
    kernels.layer_norm(x, y, weight, bias, eps, output)
    return output


@operator("add_layer_norm_backward")
def _layer_norm_backward(
    grad: Tensor, x: Tensor, y: Tensor, weight: Tensor, eps: float
) -> tuple[Tensor, Tensor]:
    grad_sum, products = x.new_empty(x.shape), x.new_empty(len(x), 2 * x.shape[1])
    kernels.layer_norm_backward(x, y, weight, eps, grad.contiguous(), grad_sum, products)
    return grad_sum, column_sums(products)


@torch.library.register_fake(_layer_norm_backward)
def _(grad: Tensor, x: Tensor, y: Tensor, weight: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    return x.new_empty(x.shape), weight.new_empty(2 * x.shape[1])


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.eps = inputs[4]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_sum, grad_parameters = _layer_norm_backward(grad, *ctx.saved_tensors, ctx.eps)
    return grad_sum, grad_sum, *grad_parameters.chunk(2), None


torch.library.register_fake(_layer_norm, lambda x, *_: x.new_empty(x.shape))
torch.library.register_autograd(_layer_norm, _backward, setup_context=_save)
