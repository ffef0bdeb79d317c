"""Modulated deformable convolution (DCNv2).

A kernel gathers every tap's sample into channels-last columns, in the working precision, and one
matrix product on tensor cores or oneDNN does the rest.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mcg.ops import native
from mcg.ops.dense import linear
from mcg.ops.native import kernels, to_nchw, to_nhwc
from mcg.ops.registry import operator

Pair = int | tuple[int, int]

# A larger batch goes in parts, whose columns are gathered again for the backward pass.
MAX_COLUMN_ELEMENTS = 2**28


def pair(value: Pair) -> tuple[int, ...]:
    return tuple(value) if isinstance(value, Sequence) else (value, value)


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Pair = (1, 1),
    padding: Pair = (0, 0),
    dilation: Pair = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """A drop-in for `torchvision.ops.deform_conv2d`.

    Args:
        input: (B, C, H, W). The result is channels-last if this is.
        offset: (B, 2 · offset groups · kh · kw, Ho, Wo), as (dy, dx) pairs.
        weight: (O, C / groups, kh, kw).
        mask: (B, offset groups · kh · kw, Ho, Wo).

    Under autocast the samples and the product take its type, and positions stay float32.
    """
    window = [*weight.shape[2:], *pair(stride), *pair(padding), *pair(dilation)]
    groups = _check_shapes(input, offset, weight, bias, mask, window)
    points = (input.shape[0], *offset.shape[2:], groups, window[0] * window[1])
    position_dtype, dtype = native.real_dtype(input), native.autocast_dtype(input)
    offset = _real_nhwc(offset, position_dtype).view(*points, 2)
    mask = offset.new_ones(points) if mask is None else _real_nhwc(mask, position_dtype)
    tensors = to_nhwc(input.to(dtype)), offset, mask.view(points)
    filters = to_nhwc(weight.to(dtype)).flatten(1)
    # Chosen here, since a part's second gather may run outside a `reference_ops` block.
    gather = deform_columns if native.has_kernel(tensors[0]) else deform_columns_reference
    bias = None if bias is None else bias.to(dtype)
    convolve = partial(_convolve, filters=filters, bias=bias, window=window, gather=gather)

    images = max(1, MAX_COLUMN_ELEMENTS // (math.prod(points[1:3]) * points[4] * input.shape[1]))
    if images >= input.shape[0]:
        output = convolve(*tensors)
    else:
        parts = zip(*(tensor.split(images) for tensor in tensors), strict=True)
        # Nothing here is random, and a CUDA graph could not capture a read of the generator.
        again = partial(checkpoint, convolve, use_reentrant=False, preserve_rng_state=False)
        output = torch.cat([again(*part) for part in parts])
    return to_nchw(output).contiguous() if input.is_contiguous() else to_nchw(output)


def _real_nhwc(nchw: Tensor, dtype: torch.dtype) -> Tensor:
    return to_nhwc(nchw.to(dtype, memory_format=torch.channels_last))  # in one copy


def _convolve(
    input: Tensor,
    offset: Tensor,
    mask: Tensor,
    filters: Tensor,
    bias: Tensor | None,
    window: list[int],
    gather: Callable[..., Tensor],
) -> Tensor:
    columns = gather(native.storable(input), offset, mask, window).to(input.dtype)
    taps, channels = columns.shape[3:]
    groups = taps * channels // filters.shape[1]
    if groups == 1:
        return linear(columns.flatten(3), filters, bias)
    grouped = filters.view(groups, -1, taps, channels // groups)
    output = torch.einsum("bhwtgc,gotc->bhwgo", columns.unflatten(4, (groups, -1)), grouped)
    return output.flatten(3) if bias is None else output.flatten(3) + bias


def _check_shapes(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    mask: Tensor | None,
    window: list[int],
) -> int:
    """Returns the number of offset groups."""

    def require(holds: bool, what: str) -> None:
        if not holds:
            named = {"input": input, "offset": offset, "weight": weight, "bias": bias, "mask": mask}
            shapes = ", ".join(f"{k} {tuple(t.shape)}" for k, t in named.items() if t is not None)
            raise RuntimeError(f"deform_conv2d: {what} (got {shapes})")

    require(input.dim() == offset.dim() == weight.dim() == 4, "expected 4-dimensional tensors")
    require(input.is_floating_point(), "expected a floating-point input")
    kernel, stride, padding, dilation = window[:2], window[2:4], window[4:6], window[6:]
    require(min(*weight.shape, *stride, *dilation) > 0, "sizes, stride and dilation must be > 0")
    require(min(padding) >= 0, "padding must not be negative")
    size = [
        (input.shape[2 + i] + 2 * padding[i] - dilation[i] * (kernel[i] - 1) - 1) // stride[i] + 1
        for i in range(2)
    ]
    require(min(size) > 0, "the kernel is larger than the padded input")
    batch, channels, taps = input.shape[0], input.shape[1], kernel[0] * kernel[1]
    require(
        channels > 0
        and channels % weight.shape[1] == 0
        and weight.shape[0] % (channels // weight.shape[1]) == 0,
        "the weight does not split the channels into whole groups",
    )
    groups = offset.shape[1] // (2 * taps)
    require(
        groups > 0 and channels % groups == 0 and offset.shape == (batch, 2 * groups * taps, *size),
        f"offset must be ({batch}, {2 * taps} × a divisor of {channels}, {size[0]}, {size[1]})",
    )
    require(mask is None or mask.shape == (batch, groups * taps, *size), "mask must match offset")
    require(bias is None or bias.shape == weight.shape[:1], "bias must match the weight")
    return groups


def deform_columns_reference(
    input: Tensor, offset: Tensor, mask: Tensor, window: list[int]
) -> Tensor:
    """`deform_columns` in plain PyTorch."""
    batch, height, width, channels = input.shape
    rows, columns, groups, taps = mask.shape[1:]

    def tap_positions(axis: int, outputs: int) -> Tensor:
        kernel, stride, padding, dilation = window[axis::2]
        starts = torch.arange(outputs, device=input.device) * stride - padding
        return starts[:, None] + torch.arange(kernel, device=input.device) * dilation

    y = tap_positions(0, rows).repeat_interleave(window[1], 1)[:, None, None] + offset[..., 0]
    x = tap_positions(1, columns).repeat(1, window[0])[:, None] + offset[..., 1]
    y, x = y.clamp(-2, height + 1), x.clamp(-2, width + 1)
    top, left = y.detach().floor(), x.detach().floor()
    pixels = input.reshape(batch, height * width, groups, channels // groups)
    image = torch.arange(batch, device=input.device).view(-1, 1, 1, 1, 1)
    group = torch.arange(groups, device=input.device).view(-1, 1)

    def corner(row: Tensor, column: Tensor, share: Tensor) -> Tensor:
        inside = (row >= 0) & (row < height) & (column >= 0) & (column < width)
        index = row.where(inside, 0).long() * width + column.where(inside, 0).long()
        return pixels[image, index, group].where(inside[..., None], 0) * share[..., None]

    down, right = y - top, x - left
    samples = (
        corner(top, left, (1 - down) * (1 - right))
        + corner(top, left + 1, (1 - down) * right)
        + corner(top + 1, left, down * (1 - right))
        + corner(top + 1, left + 1, down * right)
    ) * mask[..., None]
    return samples.transpose(3, 4).reshape(batch, rows, columns, taps, channels).to(input.dtype)


@operator("deform_columns", differentiable=True)
def deform_columns(input: Tensor, offset: Tensor, mask: Tensor, window: list[int]) -> Tensor:
    """Each tap's modulated sample: (B, Ho, Wo, taps, C).

    Args:
        input: (B, H, W, C).
        offset: (B, Ho, Wo, offset groups, taps, 2).
        mask: (B, Ho, Wo, offset groups, taps).
        window: kernel size, stride, padding and dilation, each as y, x.
    """
    columns = _empty_columns(input, offset, mask, window)
    kernels.gather_columns(input, offset, mask, window, columns)
    return columns


@torch.library.register_fake(deform_columns)
def _empty_columns(input: Tensor, offset: Tensor, mask: Tensor, window: list[int]) -> Tensor:
    return input.new_empty(*mask.shape[:3], mask.shape[4], input.shape[3])


@operator("deform_columns_packed")
def packed_columns(input: Tensor, packed: Tensor, bias: Tensor) -> Tensor:
    """`deform_columns` for a 3×3 kernel that keeps the map's size, at inference.

    `packed + bias` is (B, H, W, 27 or more): the offsets, then the mask's logits.
    """
    columns = _empty_packed(input, packed, bias)
    kernels.gather_packed(input, packed, bias, [3, 3, *[1] * 6], columns)
    return columns


@torch.library.register_fake(packed_columns)
def _empty_packed(input: Tensor, packed: Tensor, bias: Tensor) -> Tensor:
    return input.new_empty(*input.shape[:3], 9, input.shape[3])


@operator("deform_columns_backward")
def _columns_backward(
    grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor, window: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    native.check_atomics_allowed(input, "deform_conv2d")
    # A CPU thread owns an image's channels, so a small batch is cut across its channels too.
    strips, width = max(1, mask.shape[0] * mask.shape[3]), input.shape[3] // mask.shape[3]
    slices = 1
    threads = 1 if native.on_gpu(input) else torch.get_num_threads()
    while strips * slices < threads and width % (32 * slices) == 0:
        slices *= 2
    grad_input = offset.new_zeros(input.shape)
    grad_offset, grad_mask = (like.new_empty(slices, *like.shape) for like in (offset, mask))
    kernels.scatter_columns(
        input, offset, mask, window, grad.contiguous(), grad_input, grad_offset, grad_mask
    )
    grad_offset, grad_mask = (g.sum(0) if slices > 1 else g[0] for g in (grad_offset, grad_mask))
    return grad_input.to(input.dtype), grad_offset, grad_mask


@torch.library.register_fake(_columns_backward)
def _(
    grad: Tensor, input: Tensor, offset: Tensor, mask: Tensor, window: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    return input.new_empty(input.shape), offset.new_empty(offset.shape), mask.new_empty(mask.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.window = inputs[3]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_columns_backward(grad, *ctx.saved_tensors, ctx.window), None


torch.library.register_autograd(deform_columns, _backward, setup_context=_save)
