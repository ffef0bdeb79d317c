"""The one image decoder, so that packing, training and prediction all see the same pixels."""

import io
import os
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import simplejpeg
from numpy.typing import NDArray
from PIL import ExifTags, Image, UnidentifiedImageError

from mcg.errors import UserError
from mcg.images.deep import DeepImage, open_deep
from mcg.images.pixel_rule import AS_IT_IS, PixelRule
from mcg.runtime.limits import MAX_PIXELS
from mcg.runtime.name_index import NameIndex

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp"})
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
_TURNS = {  # by EXIF orientation
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)  # orientations that swap width and height
_DAMAGE = re.compile("Corrupt JPEG|Premature end")
_MOST_PADDING = 64  # bytes that some cameras leave before a marker

# Pillow warns from 89 million pixels, which survey cameras exceed. MAX_PIXELS takes its place.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    size: tuple[int, int]  # upright width and height
    orientation: int  # EXIF's; 1 is upright
    extension: str  # what the content is, whatever the file is called
    mode: str  # Pillow's name for its channels or, for a deep image, NumPy's for its values

    def is_plain_jpeg(self, rule: PixelRule) -> bool:
        """Whether any decoder gives the pixels as they should be, with no step after it."""
        plain = self.extension == "jpg" and self.orientation == 1 and self.mode in ("RGB", "L")
        return plain and not rule.bands


def load_image(
    source: Path | bytes,
    name: str = "image",
    at_least: tuple[int, int] | None = None,
    rule: PixelRule = AS_IT_IS,
    strict: bool = False,
) -> Image.Image:
    """Decode a file or its content to upright 8-bit RGB. `name` stands for content in messages.

    With `at_least` (upright width, height), a JPEG may come at 1/2, 1/4 or 1/8 of its size,
    which is faster, but never smaller than that. `rule` picks bands and scales deeper pixels.
    A JPEG that its decoder warns of is refused, if it is a file or `strict` is set.
    """
    with _opened(source, name) as image:
        if isinstance(image, DeepImage):
            return _turned(Image.fromarray(rule(image.pixels(rule))), image.orientation)
        orientation = _orientation(image)
        if at_least:
            image.draft(None, at_least[::-1] if orientation in SIDEWAYS else at_least)
        # Packed images have checksums, and were checked when they were loose.
        if (strict or isinstance(source, Path)) and (checked := _strict_jpeg(image, source)):
            return to_rgb(_turned(checked, orientation), rule)
        return to_rgb(image, rule)


def load_deep(source: Path | bytes, name: str, rule: PixelRule) -> NDArray[Any] | None:
    """The values of an image that needs scaling, as stored. None for an 8-bit image."""
    with _opened(source, name) as image:
        if not isinstance(image, DeepImage) or image.mode == "uint8":
            return None
        pixels = image.pixels(rule)
        rule.apply(pixels[:1, :1])  # refuses the wrong bands while the file's name is at hand
        return pixels


def to_rgb(image: Image.Image, rule: PixelRule = AS_IT_IS) -> Image.Image:
    """Turn an open image upright and into 8-bit RGB. One that already is comes back itself."""
    orientation = _orientation(image)
    if image.format != "TIFF":  # a JPEG is a picture already, perhaps of those very bands
        rule = replace(rule, bands=None)
    image.load()
    image = _turned(image, orientation)
    if image.mode == "P":
        image = image.convert("RGBA")
    if image.mode.startswith(("I", "F")) or rule.bands:
        return Image.fromarray(rule(np.asarray(image)))
    return image if image.mode == "RGB" else image.convert("RGB")


def read_header(source: Path | bytes, name: str = "image") -> Header:
    with _opened(source, name) as image:
        orientation = image.orientation if isinstance(image, DeepImage) else _orientation(image)
        size = image.size[::-1] if orientation in SIDEWAYS else image.size
        kind = str(image.format).lower()
        return Header(size, orientation, "jpg" if kind in ("jpeg", "mpo") else kind, image.mode)


def image_size(source: Path | bytes, name: str = "image") -> tuple[int, int]:
    """The upright width and height, without decoding."""
    return read_header(source, name).size


def sample_names(files: Iterable[Path | str], root: Path | str) -> list[str]:
    """A distinct name for each file: its path from `root`, without its extension if that can go."""
    start = f"{root}{os.sep}"  # spares most of the time that `relpath` takes
    paths = [
        file[len(start) :] if file.startswith(start) else os.path.relpath(file, root)
        for file in map(str, files)
    ]
    names = [os.path.splitext(path)[0] for path in paths]  # noqa: PTH122
    while True:  # twice when a.jpg, a.png and a.jpg.png meet
        # Names become result files, and some file systems ignore case.
        shared = NameIndex(names, str.casefold).shared()
        longer = [
            path if shared and name.casefold() in shared else name
            for path, name in zip(paths, names, strict=True)
        ]
        if longer == names:
            return names
        names = longer


def _orientation(image: Image.Image) -> int:
    if image.format == "TIFF":  # Pillow turns these itself
        return 1
    # PNG's own getexif would decode the whole image.
    return Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)


def _turned(image: Image.Image, orientation: int) -> Image.Image:
    if orientation in _TURNS:
        image = image.transpose(_TURNS[orientation])
        image.info = {}  # or a second call would turn it again
    return image


def _strict_jpeg(image: Image.Image, source: Path | bytes) -> Image.Image | None:
    """Decode by a binding of libjpeg that passes on its warnings, which Pillow swallows."""
    if image.format not in ("JPEG", "MPO") or image.mode not in ("RGB", "L"):
        return None
    try:
        content = source if isinstance(source, bytes) else source.read_bytes()
        pixels = simplejpeg.decode_jpeg(content, min_width=image.width, min_height=image.height)
    except ValueError as error:
        padding = re.search(r"(\d+) extraneous bytes", str(error))
        if _DAMAGE.search(str(error)) and not (padding and int(padding[1]) <= _MOST_PADDING):
            raise
        return None  # odd but whole, or for Pillow to refuse
    return Image.fromarray(pixels) if pixels.shape[1::-1] == image.size else None


@contextmanager
def _opened(source: Path | bytes, name: str) -> Iterator[Image.Image | DeepImage]:
    name = name if isinstance(source, bytes) else str(source)
    try:
        # Given a file's name, Pillow maps it into memory, and garbles a rotated TIFF that way.
        with io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file:
            image = open_deep(file) or Image.open(file, formats=_FORMATS)
            if image.size[0] * image.size[1] > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(
            f"{name}: more than the limit of {MAX_PIXELS:,} pixels. Cut it into tiles, or read it "
            "as a GeoTIFF with the geo extra."
        ) from None
    except FileNotFoundError:
        raise UserError(f"{name}: no such image.") from None
    except UnidentifiedImageError:
        raise UserError(
            f"{name}: not a JPEG, PNG, BMP, TIFF or WebP image. Replace or remove it."
        ) from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except (OSError, SyntaxError, ValueError, RuntimeError) as error:  # decoders raise them all
        raise UserError(f"{name}: cannot be decoded ({error}). Replace or remove it.") from None
