"""PNG and TIFF files with more than 8 bits or more than three bands, which Pillow would cut."""

import logging
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image

from mcg.errors import UserError
from mcg.images.pixel_rule import PixelRule
from mcg.runtime.limits import MAX_PIXEL_BYTES

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its errors are raised as well


@dataclass(frozen=True)
class DeepImage:
    format: str
    size: tuple[int, int]  # as stored
    orientation: int
    mode: str  # the type of its values
    colours: int | None  # how many leading bands are grey or RGB, where the file says
    decode: Callable[[], NDArray[Any]]  # (H, W) or (H, W, bands)

    def pixels(self, rule: PixelRule) -> NDArray[Any]:
        """(H, W, bands), without alpha and the like unless `rule` chooses among them."""
        return np.atleast_3d(self.decode())[..., : None if rule.bands else self.colours]


def open_deep(file: IO[bytes]) -> DeepImage | None:
    """None for an image that Pillow reads in full."""
    start = file.read(26)
    file.seek(0)
    if start.startswith(b"\x89PNG") and start[24:25] == b"\x10":
        return _png(file, grey=start[25:] in (b"\0", b"\4"))
    with _damage_as_value_error():
        return _tiff(file) if start[:4] in _TIFF else None


@contextmanager
def _damage_as_value_error() -> Iterator[None]:
    """tifffile computes with whatever a damaged header holds."""
    try:
        yield
    except (ArithmeticError, LookupError, MemoryError, TypeError, struct.error) as error:
        raise ValueError(repr(error)) from None


def _png(file: IO[bytes], grey: bool) -> DeepImage:
    def decode() -> NDArray[Any]:
        from imagecodecs import png_decode

        file.seek(0)
        return np.asarray(png_decode(file.read()))

    image = Image.open(file, formats=["PNG"])
    orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    return DeepImage("PNG", image.size, orientation, "uint16", 1 if grey else 3, decode)


def _tiff(file: IO[bytes]) -> DeepImage | None:
    from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffFile  # slow to import

    page = TiffFile(file, name="image").pages.first
    grey = page.photometric == PHOTOMETRIC.MINISBLACK
    alpha = sum(extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples)
    others = len(page.extrasamples) > min(alpha, 1)
    if (page.bitspersample <= 8 and not others) or page.dtype is None:
        file.seek(0)
        return None
    if page.nbytes > MAX_PIXEL_BYTES:
        raise UserError(f"more than the limit of {MAX_PIXEL_BYTES >> 30} GiB of pixels.")

    def decode() -> NDArray[Any]:
        with _damage_as_value_error():
            pixels = page.asarray()
        return np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels

    colours = (page.samplesperpixel - alpha or None) if grey else 3
    orientation = int(page.tags.valueof("Orientation", 1))
    size = int(page.imagewidth), int(page.imagelength)
    return DeepImage("TIFF", size, orientation, page.dtype.name, colours, decode)
