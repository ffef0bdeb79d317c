"""Detections for image files, written as results and as pictures."""

import glob
import os
from collections import deque
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path

from PIL import Image

from mcg.detections import Detections
from mcg.detections.write import Format, Item, write_results
from mcg.errors import UserError
from mcg.files import atomic_folder
from mcg.images.decode import IMAGE_SUFFIXES, load_image, sample_names
from mcg.infer.detector import Detector
from mcg.infer.tiling.frames import Frame
from mcg.runtime.console import notice, track
from mcg.runtime.parallel import parallel_map
from mcg.runtime.walk import suffix_of, walk

VIDEO_SUFFIXES = frozenset(
    {".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts", ".ts", ".webm"}
)
SMALLEST_PICTURE = 512  # a smaller image is enlarged, to leave room for captions


def find_sources(source: Path) -> dict[str, Path]:
    """The images that a file, a folder or a glob pattern names, by their distinct names."""
    if source.is_dir():
        suffixes, root = {file: suffix_of(file) for file in walk(source)}, source
        files = [source / file for file, suffix in suffixes.items() if suffix in IMAGE_SUFFIXES]
        if videos := sum(suffix in VIDEO_SUFFIXES for suffix in suffixes.values()):
            notice(f"{source}: passing over {videos} video files. Name each one by itself.")
    else:
        matches = [source] if source.is_file() else _glob(str(source))
        files = [file.absolute() for file in matches]
        root = Path(os.path.commonpath([file.parent for file in files] or [Path()]))
    if not files:
        raise UserError(f"{source}: no images here. Name an image, a folder, a glob or one video.")
    return dict(zip(sample_names(files, root), files, strict=True))


def _glob(pattern: str) -> list[Path]:
    matches = map(Path, glob.glob(pattern, recursive=True))  # noqa: PTH207
    return sorted(file for file in matches if file.suffix.lower() in IMAGE_SUFFIXES)


def predict(
    detector: Detector,
    images: dict[str, Path],
    out: Path,
    format: Format = "visdrone",
    threshold: float | None = None,
    draw: bool = True,
    for_scoring: bool = False,
) -> list[UserError]:
    """Fill the new folder `out`. Returns the errors of the images that could not be read.

    With `for_scoring`, the results hold what `mcg eval` scores, and only pictures heed `threshold`.
    """
    least = detector.threshold if threshold is None else threshold
    detect = detector.candidates_in if for_scoring else partial(detector.detect, threshold=least)
    errors: list[UserError] = []
    waiting: deque[tuple[str, tuple[int, int]]] = deque()  # for their detections

    def readable() -> Iterator[Frame]:
        reads = zip(images, detector.read(images.values()), strict=True)
        for name, frame in track(reads, "Detecting", len(images)):
            if isinstance(frame, Frame):
                waiting.append((name, (frame.width, frame.height)))
                yield frame
            elif len(images) == 1:
                raise frame
            else:
                errors.append(frame)
                notice(str(frame))

    def drawn(item: Item) -> Item:
        name, _, found = item
        path = scratch / "pictures" / f"{name}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(load_image(images[name]), found[found.scores >= least]).save(path, quality=92)
        return item

    with atomic_folder(out) as scratch:
        results = ((*waiting.popleft(), found) for found in detect(readable()))
        # Closed first, so that no thread is still drawing when a failure removes the folder.
        with closing(parallel_map(drawn, results) if draw else results) as items:
            write_results(scratch, format, items)
        if len(errors) == len(images):
            raise UserError("none of the images could be read.")
    return errors


def picture(image: Image.Image, found: Detections) -> Image.Image:
    zoom = max(1, SMALLEST_PICTURE // max(image.size))
    if zoom > 1:
        image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    return replace(found, xyxy=zoom * found.xyxy).draw(image)
