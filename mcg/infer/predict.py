"""Detections for image files, written as results and as pictures."""

import glob
import os
from collections.abc import Iterator
from itertools import tee
from pathlib import Path

import torch
from PIL import Image

from mcg.console import notice, track
from mcg.data.detections import Detections
from mcg.data.draw import draw_boxes
from mcg.data.images import IMAGE_SUFFIXES, find_images, load_image, sample_names
from mcg.errors import UserError
from mcg.eval.results import Format, write_results
from mcg.files import atomic_folder
from mcg.infer.detector import Detector
from mcg.infer.frames import Frame, read_frame
from mcg.model.config import Size

SMALLEST_PICTURE = 512  # a smaller image is enlarged, to leave room for captions


def find_sources(source: Path) -> dict[str, Path]:
    """The images that a file, a folder or a glob pattern names, by their distinct names."""
    if source.is_dir():
        files, root = find_images(source), source
    else:
        matches = [source] if source.is_file() else _glob(str(source))
        files = [file.absolute() for file in matches]
        root = Path(os.path.commonpath([file.parent for file in files] or [Path()]))
    if not files:
        raise UserError(f"{source}: no images here. Name an image, a folder or a glob pattern.")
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
) -> list[UserError]:
    """Fill the new folder `out`. Returns the errors of the images that could not be read."""
    errors: list[UserError] = []

    def read(name: str, size: Size, device: torch.device) -> tuple[str, Frame | UserError]:
        try:
            return name, read_frame(images[name], size, device)
        except UserError as error:
            return name, error

    def readable() -> Iterator[tuple[str, Frame]]:
        for name, frame in track(detector.read_ahead(images, read), "Detecting", len(images)):
            if isinstance(frame, Frame):
                yield name, frame
            elif len(images) == 1:
                raise frame
            else:
                errors.append(frame)
                notice(str(frame))

    def results(folder: Path) -> Iterator[tuple[str, tuple[int, int], Detections]]:
        named, frames = tee(readable())
        detections = detector.detect((frame for _, frame in frames), threshold)
        for (name, frame), found in zip(named, detections, strict=True):
            if draw:
                path = folder / "pictures" / f"{name}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                picture(load_image(images[name]), found).save(path, quality=92)
            yield name, (frame.width, frame.height), found

    with atomic_folder(out) as scratch:
        write_results(scratch, format, results(scratch))
        if len(errors) == len(images):
            raise UserError("none of the images could be read.")
    return errors


def picture(image: Image.Image, found: Detections) -> Image.Image:
    zoom = max(1, SMALLEST_PICTURE // max(image.size))
    image = image.resize((zoom * image.width, zoom * image.height), Image.Resampling.NEAREST)
    return draw_boxes(image, zoom * found.xyxy, found.labels, found.classes.names, found.scores)
