"""What `Detector.stream` does with paths: each may name photos, rasters or videos."""

import glob
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mcg.detections import Detections
from mcg.detections.detections import Origin
from mcg.infer.inputs import Stream, find_sources, find_stream, is_raster, is_video
from mcg.infer.sources import ImageLike

if TYPE_CHECKING:
    from mcg.infer.detector import Detector

InImages = Callable[[Iterable[ImageLike]], Iterator[Detections]]


def is_one_image(source: object) -> bool:
    return not (_is_collection(source) or _names_several(source))


def _is_collection(source: object) -> bool:
    """Whether it is a list, another iterable or a batch of images."""
    if isinstance(source, ImageLike):
        return getattr(source, "ndim", 0) == 4
    return isinstance(source, Iterable)


def _names_several(source: object) -> bool:
    """Whether it is a folder, a glob pattern, a video or a stream."""
    if not isinstance(source, str | Path):
        return False
    path = Path(source).expanduser()
    if path.is_file():
        return is_video(path)
    return bool(find_stream(source)) or path.is_dir() or glob.escape(str(path)) != str(path)


def detections_in(
    detector: "Detector",
    sources: ImageLike | Iterable[ImageLike],
    threshold: float | None,
    plain: InImages,
) -> Iterator[Detections]:
    """`plain` detects in images that are decoded whole."""
    needed = detector.metres_per_pixel is not None

    def kind(source: ImageLike | Stream) -> str:
        if isinstance(source, Path | Stream) and is_video(source):
            return "video"
        return "raster" if isinstance(source, Path) and is_raster(source, needed) else "image"

    for name, group in groupby(_expanded(sources), kind):
        if name == "image":
            yield from _with_origins(group, plain)
        elif name == "raster":
            from mcg.infer.geo.windows import detect_raster

            yield from (detect_raster(detector, path, threshold).detections for path in group)
        else:
            from mcg.infer.video.detect import detect_video

            for video in group:
                address = video.address if isinstance(video, Stream) else video
                yield from (one.detections for one in detect_video(detector, address, threshold))


def _expanded(sources: Any) -> Iterator[Any]:
    for source in sources if _is_collection(sources) else [sources]:
        if isinstance(source, str | Path):
            several = _names_several(source)
            yield from find_sources(source).values() if several else [Path(source).expanduser()]
        else:
            yield source


def _with_origins(images: Iterable[ImageLike], plain: InImages) -> Iterator[Detections]:
    origins: deque[Origin | None] = deque()

    def noted() -> Iterator[ImageLike]:
        for image in images:
            origins.append(Origin(image) if isinstance(image, Path) else None)
            yield image

    return (replace(found, origin=origins.popleft()) for found in plain(noted()))
