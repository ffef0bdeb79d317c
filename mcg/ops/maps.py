"""Ops that change a map's size or type."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.ops import native
from mcg.ops.native import kernels, to_nchw, to_nhwc
from mcg.ops.norm.spans import spans_per_image
from mcg.ops.registry import operator


def to_images(
    pixels: Tensor, dtype: torch.dtype, colour: Tensor | None = None, channels: int = 3
) -> Tensor:
    """(B, H, W, 3) bytes to (B, channels, H, W) from 0 to 1, with zeros in any further channels.

    `colour` holds a (3, 3) matrix for each image, which mixes its channels.
    """
    like = pixels.new_empty(0, dtype=dtype)
    colour = None if colour is None else colour.to(native.real_dtype(like)).contiguous()
    if native.has_kernel(like):
        stored = native.storable(like).dtype
        return to_nchw(_to_images(pixels.contiguous(), colour, stored, channels)).to(dtype)
    images = pixels.to(native.real_dtype(like)) / 255
    if colour is not None:
        images = (images[..., None, :] * colour[:, None, None]).sum(-1).clamp(0, 1)
    return to_nchw(F.pad(images, (0, channels - 3))).to(dtype)


@operator("to_images")
def _to_images(pixels: Tensor, colour: Tensor | None, dtype: torch.dtype, channels: int) -> Tensor:
    images = _empty_images(pixels, colour, dtype, channels)
    kernels.to_images(pixels, colour, images)
    return images


@torch.library.register_fake(_to_images)
def _empty_images(pixels: Tensor, colour: Any, dtype: torch.dtype, channels: int) -> Tensor:
    return pixels.new_empty(*pixels.shape[:3], channels, dtype=dtype)


def max_pool(x: Tensor) -> Tensor:
    """`F.max_pool2d(x, 3, 2, 1)`. The result is channels-last."""
    if not native.has_kernel(x) or x.shape[2] % 2 or x.shape[3] % 2:
        return F.max_pool2d(x, 3, 2, 1)
    remember = x.requires_grad and torch.is_grad_enabled()
    return to_nchw(_max_pool(to_nhwc(native.storable(x)), remember)[0]).to(x.dtype)


def _empty_half(x: Tensor) -> Tensor:
    return x.new_empty(x.shape[0], x.shape[1] // 2, x.shape[2] // 2, x.shape[3])


def _empty_double(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape[0], 2 * x.shape[1], 2 * x.shape[2], x.shape[3])


@operator("max_pool", differentiable=True)
def _max_pool(x: Tensor, remember: bool) -> tuple[Tensor, Tensor]:
    output, winner = _empty_pooled(x, remember)
    kernels.max_pool(x, output, winner if remember else None)
    return output, winner


@torch.library.register_fake(_max_pool)
def _empty_pooled(x: Tensor, remember: bool) -> tuple[Tensor, Tensor]:
    return _empty_half(x), _empty_half(x) if remember else x.new_empty(0)


@operator("max_pool_backward")
def _max_pool_backward(grad: Tensor, winner: Tensor) -> Tensor:
    grad_x = _empty_double(grad)
    kernels.max_pool_backward(grad.contiguous(), winner, grad_x)
    return grad_x


def _save_winner(ctx: Any, inputs: Any, output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(output[1])


def _unpool(ctx: Any, grad: Tensor | None, _: Any) -> tuple[Tensor | None, None]:
    return None if grad is None else _max_pool_backward(grad, *ctx.saved_tensors), None


torch.library.register_fake(_max_pool_backward, _empty_double)
torch.library.register_autograd(_max_pool, _unpool, setup_context=_save_winner)


def add_upsampled(x: Tensor, coarse: Tensor, identity: Tensor) -> Tensor:
    """x plus `coarse` at twice its size. `identity` is `affine_table` of zeros."""
    if not native.has_kernel(x):
        return x + F.interpolate(coarse, scale_factor=2.0)
    maps = (to_nhwc(native.storable(one.to(x.dtype))) for one in (x, coarse))
    return to_nchw(_add_upsampled(*maps, identity)).to(x.dtype)


@operator("add_upsampled", differentiable=True)
def _add_upsampled(x: Tensor, coarse: Tensor, identity: Tensor) -> Tensor:
    output = x.new_empty(x.shape)
    kernels.apply(x, coarse, identity, 0, None, None, spans_per_image(x), [output], None)
    return output


@operator("add_upsampled_backward")
def _sum_pool(x: Tensor) -> Tensor:
    output = _empty_half(x)
    kernels.sum_pool(x.contiguous(), output)
    return output


torch.library.register_fake(_sum_pool, _empty_half)
torch.library.register_fake(_add_upsampled, lambda x, *_: x.new_empty(x.shape))
torch.library.register_autograd(_add_upsampled, lambda _, grad: (grad, _sum_pool(grad), None))
