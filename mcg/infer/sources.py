"""The forms that an image may be given in."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from torch import Tensor

from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.images.decode import read_header
from mcg.images.pixel_rule import AS_IT_IS, PixelRule
from mcg.images.pixels import to_tensor

InMemory = bytes | Image.Image | np.ndarray | Tensor
ImageLike = str | Path | InMemory


class Source(NamedTuple):
    """An image of known size, which the caller can no longer change."""

    content: Path | bytes | Tensor  # still encoded, or (3, H, W) uint8
    width: int  # of the original, upright
    height: int
    name: str = "image"
    plain_jpeg: bool = False  # upright, and grey or RGB


def open_source(image: ImageLike | Sample, rule: PixelRule = AS_IT_IS) -> Source:
    if isinstance(image, Image.Image | np.ndarray | Tensor):
        pixels = to_tensor(image, rule)
        return Source(pixels, pixels.shape[2], pixels.shape[1])
    if not isinstance(image, str | Path | bytes | Sample):
        raise UserError(
            f"{type(image).__name__}: expected an image's path, its encoded bytes, a PIL image, "
            "an array or a tensor."
        )
    content, name = (image.image, image.place) if isinstance(image, Sample) else (image, "image")
    content = content if isinstance(content, bytes) else Path(content)
    header = read_header(content, name)
    # A shard may hold a reduced copy, but boxes belong in the original's pixels.
    width, height = (image.width, image.height) if isinstance(image, Sample) else header.size
    return Source(content, width, height, name, header.is_plain_jpeg(rule))
