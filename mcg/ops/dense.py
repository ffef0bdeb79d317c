"""Dense products, through the fastest library that each device has for them."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.native import has_kernel, to_nchw, to_nhwc
from mcg.ops.norm.spans import column_sums
from mcg.ops.registry import operator

# Below this many multiply-adds, a convolution's set-up costs more than it saves.
_SMALL = 2**23
_LONGEST_PLAIN = 1200  # queries, beyond which their whole matrix takes too much memory


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`. On the CPU it runs as a 1×1 convolution, which oneDNN serves: the MKL behind
    `F.linear` runs at half the speed on AMD processors.
    """
    outputs, inputs = weight.shape
    if native.on_gpu(rows):
        trains = bias is not None and bias.requires_grad and torch.is_grad_enabled()
        if not (trains and has_kernel(rows) and rows.numel()) or torch.compiler.is_compiling():
            return F.linear(rows, weight, bias)
        assert bias is not None
        dtype = native.autocast_dtype(rows)
        product = _Linear.apply(rows.to(dtype).flatten(0, -2), weight.to(dtype), bias.to(dtype))
        return product.view(*rows.shape[:-1], outputs)
    float_cpu = rows.device.type == "cpu" and rows.dtype == torch.float32 and has_kernel(rows)
    if not float_cpu or rows.numel() * outputs < _SMALL:
        return F.linear(rows, weight, bias)
    matrix = rows.reshape(-1, rows.shape[-1])
    if 2 * matrix.shape[0] <= min(inputs, outputs):
        # oneDNN lays its kernel out anew at every call, so the much smaller side plays that part.
        product = _convolve(weight, matrix, None).T.contiguous()
        product = product if bias is None else product + bias.to(product.dtype)
    else:
        product = _convolve(matrix, weight, bias)
    return product.reshape(*rows.shape[:-1], outputs)


def add_linear_(total: Tensor, x: Tensor, weight: Tensor) -> Tensor:
    """Adds x's product with `weight` to the matrix `total`. A GPU does both at once."""
    rows = x.flatten(0, -2)
    return total.addmm_(rows, weight.T) if native.on_gpu(x) else total.add_(linear(rows, weight))


def attention(query: Tensor, key: Tensor, value: Tensor, visible: Tensor | None = None) -> Tensor:
    """`F.scaled_dot_product_attention`. In bfloat16 a CPU's plain products are twice as fast."""
    plain = query.dtype == torch.bfloat16 and not native.on_gpu(query) and has_kernel(query)
    if not plain or query.shape[-2] > _LONGEST_PLAIN:
        return F.scaled_dot_product_attention(query, key, value, visible)
    logits = (query * query.shape[-1] ** -0.5) @ key.mT
    if visible is not None:
        logits += torch.where(visible, 0, -torch.inf).to(logits.dtype)
    return logits.softmax(-1) @ value


def _convolve(pixels: Tensor, filters: Tensor, bias: Tensor | None) -> Tensor:
    image = pixels.reshape(1, -1, 1, pixels.shape[1])
    kernel = filters.reshape(-1, 1, 1, filters.shape[1])
    # A dilation changes nothing at this size, but without one a lone thread is handed to MKL.
    product = F.conv2d(to_nchw(image), to_nchw(kernel), bias, dilation=(1, 2))
    return product.permute(0, 2, 3, 1).reshape(-1, filters.shape[0])


class _Linear(torch.autograd.Function):
    """Only the bias's gradient differs from torch's."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(rows, weight)
        return F.linear(rows, weight, bias)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (rows, weight), grad = ctx.saved_tensors, grad.contiguous()
        grad_rows = grad @ weight if ctx.needs_input_grad[0] else None
        return grad_rows, grad.T @ rows, column_sums(grad, grad.dtype)


def conv_pair(x: Tensor, wide: Tensor, narrow: Tensor) -> tuple[Tensor, Tensor]:
    """A 3×3 and a 1×1 convolution of x. On a GPU, their backward passes share one gradient."""
    if not (native.on_gpu(x) and has_kernel(x)):
        return F.conv2d(x, wide, padding=1), F.conv2d(x, narrow)
    dtype = native.autocast_dtype(x)
    return _conv_pair(to_nhwc(x.to(dtype)), wide.to(dtype), narrow.to(dtype).flatten(1))


@operator("conv_pair", differentiable=True)
def _conv_pair(x: Tensor, wide: Tensor, narrow: Tensor) -> tuple[Tensor, Tensor]:
    return to_nchw(to_nhwc(F.conv2d(to_nchw(x), wide, padding=1))), to_nchw(F.linear(x, narrow))


@torch.library.register_fake(_conv_pair)
def _(x: Tensor, wide: Tensor, narrow: Tensor) -> tuple[Tensor, Tensor]:
    shape = *x.shape[:3], wide.shape[0]
    return to_nchw(x.new_empty(shape)), to_nchw(x.new_empty(shape))


@operator("conv_pair_backward")
def _conv_pair_backward(
    first: Tensor, second: Tensor, x: Tensor, wide: Tensor, narrow: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    geometry = [1, 1], [1, 1], [1, 1], False, [0, 0], 1
    grad_x, grad_wide, _ = torch.ops.aten.convolution_backward(
        first, to_nchw(x), wide, None, *geometry, [True, True, False]
    )
    grad_x, rows = to_nhwc(grad_x), to_nhwc(second).flatten(0, 2)
    grad_x.flatten(0, 2).addmm_(rows, narrow)
    return grad_x, to_nchw(to_nhwc(grad_wide)), rows.T @ x.flatten(0, 2)


@torch.library.register_fake(_conv_pair_backward)
def _(
    first: Tensor, second: Tensor, x: Tensor, wide: Tensor, narrow: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    return (
        x.new_empty(x.shape),
        torch.empty_like(wide, memory_format=torch.channels_last),
        narrow.new_empty(narrow.shape),
    )


torch.library.register_autograd(
    _conv_pair,
    lambda ctx, *grads: _conv_pair_backward(*grads, *ctx.saved_tensors),
    setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
)
