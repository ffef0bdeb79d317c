"""Images as (3, H, W) uint8 tensors, resized the same way in training and prediction."""

from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import simplejpeg
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from mcg.errors import UserError
from mcg.images.decode import load_image, read_header, to_rgb
from mcg.images.pixel_rule import AS_IT_IS, PixelRule

GREY = 114  # fills what an image leaves of an input


def to_tensor(image: Image.Image | np.ndarray | Tensor, rule: PixelRule = AS_IT_IS) -> Tensor:
    """A copy. Arrays are (H, W, C) and tensors (C, H, W), unless only the other fits."""
    if isinstance(image, Image.Image):
        return torch.from_numpy(np.array(to_rgb(image, rule))).permute(2, 0, 1)
    is_array = isinstance(image, np.ndarray)
    pixels = torch.from_numpy(image.copy()) if isinstance(image, np.ndarray) else image.detach()
    if pixels.dim() == 2:
        pixels = pixels[None]
    elif pixels.dim() == 3:
        first, last = (side in (1, 3, 4) for side in pixels.shape[::2])
        last = last or (is_array and not first)
        pixels = pixels.permute(2, 0, 1) if last and (is_array or not first) else pixels
    if pixels.dim() != 3 or not (rule.bands or len(pixels) in (1, 3, 4)) or pixels.numel() == 0:
        raise UserError(f"shape {tuple(image.shape)}: expected a grey, RGB or RGBA image.")
    pixels = pixels if rule.bands else pixels[:3]
    fractions = pixels.is_floating_point() and pixels.min() >= 0 and pixels.max() <= 1
    if fractions and rule.low is None:
        pixels = (pixels * 255).round().to(torch.uint8)
    elif pixels.is_floating_point() and len(pixels) == 3 and rule == AS_IT_IS:
        # Most likely they were normalised for another model.
        raise UserError(f"{image.dtype} RGB pixels: expected uint8, or floats from 0 to 1.")
    if pixels.dtype != torch.uint8 or rule.bands:
        values = (pixels.float() if pixels.is_floating_point() else pixels).permute(1, 2, 0)
        return torch.from_numpy(rule(values.cpu().numpy())).permute(2, 0, 1)
    return (pixels if is_array else pixels.clone()).expand(3, -1, -1)


def load_pixels(
    source: Path | bytes, name: str, at_least: tuple[int, int], rule: PixelRule = AS_IT_IS
) -> Tensor:
    """The pixels of `load_image`. Taking a JPEG out of Pillow costs as much as decoding it."""
    if isinstance(source, bytes) and (header := read_header(source, name)).is_plain_jpeg(rule):
        spare = min(side // least for side, least in zip(header.size, at_least, strict=True))
        reduction = next(factor for factor in (8, 4, 2, 1) if factor <= max(1, spare))
        width, height = (-(-side // reduction) for side in header.size)
        with suppress(ValueError):  # Pillow decides what becomes of an odd file
            pixels = simplejpeg.decode_jpeg(source, min_width=width, min_height=height)
            return torch.from_numpy(pixels).permute(2, 0, 1)
    return to_tensor(load_image(source, name, at_least, rule))


def resize(pixels: Tensor, height: int, width: int) -> Tensor:
    """One image or a batch. Bilinear with antialiasing, so that no small object is skipped over."""
    if pixels.shape[-2:] == (height, width):
        return pixels
    if pixels.dim() == 3:
        return resize(pixels[None], height, width)[0]
    interpolate = partial(F.interpolate, size=(height, width), mode="bilinear", antialias=True)
    if pixels.is_cpu:  # only the CPU resizes bytes directly
        return interpolate(pixels.contiguous(memory_format=torch.channels_last))
    return interpolate(pixels.float()).round_().to(torch.uint8)
