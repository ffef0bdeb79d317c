"""Images in any form, brought to the network's input size on its device."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torchvision.io import ImageReadMode, decode_jpeg

from mcg.data.images import load_image, read_header, to_rgb
from mcg.data.pixels import resize, to_tensor
from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.model.config import Size

ImageLike = str | Path | bytes | Image.Image | np.ndarray | Tensor


class Frame(NamedTuple):
    pixels: Tensor  # (H, W, 3) uint8
    width: int  # of the original image, upright
    height: int


def read_frame(image: ImageLike, size: Size, device: torch.device, name: str = "image") -> Frame:
    if isinstance(image, str | Path | bytes):
        source = image if isinstance(image, bytes) else Path(image)
        pixels, (width, height) = _decode(source, name, size, device)
    else:
        pixels = to_tensor(to_rgb(image)) if isinstance(image, Image.Image) else _from_array(image)
        height, width = pixels.shape[1:]
    resized = resize(pixels.to(device), size.height, size.width)
    return Frame(resized.permute(1, 2, 0), width, height)


def read_sample(sample: Sample, size: Size, device: torch.device) -> Frame:
    """A shard may hold a reduced copy, but boxes belong in the original's pixels."""
    pixels = read_frame(sample.image, size, device, sample.name).pixels
    return Frame(pixels, sample.width, sample.height)


def _decode(
    source: Path | bytes, name: str, size: Size, device: torch.device
) -> tuple[Tensor, tuple[int, int]]:
    header = read_header(source, name)
    if device.type == "cuda" and header.extension == "jpg" and header.orientation == 1:
        content = source if isinstance(source, bytes) else source.read_bytes()
        # nvJPEG pads a cut-off file without a word, and refuses some kinds that Pillow reads.
        if content.endswith(b"\xff\xd9") and header.mode in ("RGB", "L"):
            encoded = torch.frombuffer(bytearray(content), dtype=torch.uint8)
            try:
                return decode_jpeg(encoded, ImageReadMode.RGB, device), header.size
            except RuntimeError:
                pass
    return to_tensor(load_image(source, name, (size.width, size.height))), header.size


def _from_array(image: np.ndarray | Tensor) -> Tensor:
    """Arrays are (H, W, channels) and tensors (channels, H, W), unless only the other fits."""
    is_array = isinstance(image, np.ndarray)
    pixels = torch.from_numpy(np.array(image)) if isinstance(image, np.ndarray) else image.detach()
    if pixels.dim() == 2:
        pixels = pixels[None]
    elif pixels.dim() == 3:
        first, last = (side in (1, 3, 4) for side in pixels.shape[::2])
        pixels = pixels.permute(2, 0, 1) if last and (is_array or not first) else pixels
    if pixels.dim() != 3 or len(pixels) not in (1, 3, 4) or pixels.numel() == 0:
        raise UserError(f"shape {tuple(image.shape)}: expected a grey, RGB or RGBA image.")
    if pixels.is_floating_point() and pixels.min() >= 0 and pixels.max() <= 1:
        pixels = (pixels * 255).round().to(torch.uint8)
    if pixels.dtype != torch.uint8:
        raise UserError(f"{image.dtype} pixels: expected uint8, or floats from 0 to 1.")
    return pixels[:3].expand(3, -1, -1)
