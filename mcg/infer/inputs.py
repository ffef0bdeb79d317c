"""What a source names: photos, rasters, videos or a live stream. Imports no torch."""

import glob
import os
import re
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

from mcg.data.formats.rasters import TIFF_SUFFIXES
from mcg.errors import UserError
from mcg.images.decode import IMAGE_SUFFIXES, sample_names
from mcg.runtime.console import counted, notice
from mcg.runtime.limits import MAX_PIXELS
from mcg.runtime.walk import suffix_of, walk

VIDEO_SUFFIXES = frozenset(
    {".3gp", ".asf", ".avi", ".flv", ".h264", ".h265", ".hevc", ".m2ts", ".m4v", ".mkv", ".mov"}
    | {".mp4", ".mpeg", ".mpg", ".mts", ".mxf", ".ogv", ".ts", ".webm", ".wmv"}
)
_UNREAD_SUFFIXES = frozenset({".arw", ".avif", ".cr2", ".dng", ".heic", ".heif", ".jp2", ".nef"})
SCHEMES = "rtsp", "rtsps", "rtmp", "rtmps", "http", "https"

_URL = re.compile(r"([a-z][a-z0-9+]+)://?([^/?#]*)(.*)", re.IGNORECASE | re.DOTALL)
_CAMERA = re.compile(r"/dev/(video\d+|v4l/.+)")


@dataclass(frozen=True, repr=False)
class Stream:
    """A URL or a camera. It prints without anything that may be a credential."""

    address: str

    @property
    def is_camera(self) -> bool:
        return bool(_CAMERA.fullmatch(self.address))

    def __repr__(self) -> str:
        if not (url := _URL.fullmatch(self.address)):
            return self.address
        # Cameras and services put passwords and keys in the path and the query too. An @ there
        # may end a password that holds a slash, and then what looks like the host is part of it.
        return f"{url[1]}://{'...' if '@' in url[3] else url[2].rpartition('@')[2]}"


Sources = dict[str, Path | Stream]


def find_stream(source: Path | str) -> Stream | None:
    text = str(source)
    if (url := _URL.fullmatch(text)) and not os.path.lexists(text):
        stream = Stream(f"{url[1].lower()}://{url[2]}{url[3]}")
        if url[1].lower() not in SCHEMES:
            raise UserError(f"{stream}: a stream's address begins with {', '.join(SCHEMES)}.")
        return stream
    if text.isascii() and text.isdecimal() and not os.path.lexists(text):
        text = f"/dev/video{text}"
    return Stream(text) if _CAMERA.fullmatch(text) else None


def find_sources(source: Path | str | Sequence[Path | str]) -> Sources:
    """What a file, a folder, a glob pattern, an address or a list names, by distinct names."""
    root = None
    if not isinstance(source, Path | str):
        files = list(dict.fromkeys(Path(one).expanduser() for one in source))
    elif stream := find_stream(source):
        return {"stream": stream}
    elif (path := Path(source).expanduser()).is_dir():
        files, root = _readable([path / file for file in walk(path)]), path
    elif path.is_file():
        files = [path]
    else:
        files = _readable(sorted(map(Path, glob.iglob(str(path), recursive=True))))  # noqa: PTH207
    if not files:
        raise UserError(
            f"{source}: no images or videos here. Name a file, a folder, a glob or a stream."
        )
    root = root or Path(os.path.commonpath([file.absolute().parent for file in files]))
    return dict(zip(sample_names(files, root), files, strict=True))


def _readable(files: list[Path]) -> list[Path]:
    """Photos of other kinds would be missing from the counts, unless a JPEG lies beside them."""
    known = IMAGE_SUFFIXES | VIDEO_SUFFIXES
    found = [file for file in files if suffix_of(file.name) in known]
    others = [file for file in files if suffix_of(file.name) in _UNREAD_SUFFIXES]
    stems = {file.with_suffix("") for file in found} if others else set()
    if unread := [file for file in others if file.with_suffix("") not in stems]:
        notice(
            f"Skipping {counted(len(unread), 'image')} in an unsupported format (first: "
            f"{unread[0]}). Convert them to JPEG, PNG or TIFF."
        )
    return found


def find_video(source: Path | str) -> Path | Stream:
    video = find_stream(source) or Path(source).expanduser()
    if isinstance(video, Path) and not video.is_file():
        raise UserError(f"{source}: no such video.")
    return video


def is_video(source: Path | Stream) -> bool:
    return isinstance(source, Stream) or source.suffix.lower() in VIDEO_SUFFIXES


def is_raster(path: Path, needed: bool) -> bool:
    """Whether it is a TIFF that is georeferenced, or too large to decode whole.

    Without the geo extra a TIFF is a photo like any other, unless its place is `needed`.
    """
    if path.suffix.lower() not in TIFF_SUFFIXES or not (needed or find_spec("rasterio")):
        return False
    from mcg.images.raster import Raster

    with suppress(UserError), closing(Raster(path)) as raster:  # else the image decoder names it
        return raster.crs is not None or raster.width * raster.height > MAX_PIXELS
    return False
