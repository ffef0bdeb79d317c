"""The one image decoder, so that packing, training and prediction all see the same pixels."""

import io
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError

from mcg.errors import UserError
from mcg.runtime.limits import MAX_PIXELS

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

# Pillow warns from 89 million pixels, which survey cameras exceed. MAX_PIXELS takes its place.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class Header(NamedTuple):
    size: tuple[int, int]  # upright width and height
    orientation: int  # EXIF's; 1 is upright
    extension: str  # what the content is, whatever the file is called
    mode: str  # Pillow's name for its channels


def load_image(
    source: Path | bytes, name: str = "image", at_least: tuple[int, int] | None = None
) -> Image.Image:
    """Decode a file or its content to upright 8-bit RGB. `name` stands for content in messages.

    With `at_least` (upright width, height), a JPEG may come at 1/2, 1/4 or 1/8 of its size,
    which is faster, but never smaller than that.
    """
    with _opened(source, name) as image:
        if at_least:
            image.draft(None, at_least[::-1] if _orientation(image) in SIDEWAYS else at_least)
        return to_rgb(image)


def to_rgb(image: Image.Image) -> Image.Image:
    """Turn an open image upright and into 8-bit RGB. One that already is comes back itself."""
    turn = _TURNS.get(_orientation(image))
    image.load()
    if turn is not None:
        image = image.transpose(turn)
        image.info = {}  # or a second call would turn it again
    if image.mode == "F":
        raise UserError("floating-point pixels have no fixed range. Save it with 8 or 16 bits.")
    if image.mode.startswith("I"):  # Pillow would clip 16 bits to 255 instead of scaling them
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def read_header(source: Path | bytes, name: str = "image") -> Header:
    with _opened(source, name) as image:
        orientation = _orientation(image)
        size = image.size[::-1] if orientation in SIDEWAYS else image.size
        kind = str(image.format).lower()
        return Header(size, orientation, "jpg" if kind in ("jpeg", "mpo") else kind, image.mode)


def image_size(source: Path | bytes, name: str = "image") -> tuple[int, int]:
    """The upright width and height, without decoding."""
    return read_header(source, name).size


def sample_names(files: Sequence[Path | str], root: Path | str) -> list[str]:
    """A distinct name for each file: its path from `root`, without its extension if that can go."""
    paths = [os.path.relpath(file, root).replace(os.sep, "/") for file in files]
    names = [path.removesuffix(Path(path).suffix) for path in paths]
    while True:  # twice when a.jpg, a.png and a.jpg.png meet
        # Names become result files, and some file systems ignore case.
        uses = Counter(name.casefold() for name in names)
        longer = [
            path if uses[name.casefold()] > 1 else name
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


@contextmanager
def _opened(source: Path | bytes, name: str) -> Iterator[Image.Image]:
    name = name if isinstance(source, bytes) else str(source)
    try:
        # Given a file's name, Pillow maps it into memory, and garbles a rotated TIFF that way.
        with (
            io.BytesIO(source) if isinstance(source, bytes) else Path(source).open("rb") as file,
            Image.open(file, formats=_FORMATS) as image,
        ):
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except Image.DecompressionBombError:
        raise UserError(
            f"{name}: more than the limit of {MAX_PIXELS:,} pixels. Cut it into tiles."
        ) from None
    except FileNotFoundError:
        raise UserError(f"{name}: no such image.") from None
    except UnidentifiedImageError:
        raise UserError(
            f"{name}: not a JPEG, PNG, BMP, TIFF or WebP image. Replace or remove it."
        ) from None
    except UserError as error:
        raise UserError(f"{name}: {error}") from None
    except (OSError, SyntaxError, ValueError) as error:  # Pillow's decoders raise all three
        raise UserError(f"{name}: cannot be decoded ({error}). Replace or remove it.") from None
