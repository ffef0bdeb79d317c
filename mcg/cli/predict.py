from pathlib import Path
from typing import Literal

from mcg.console import notice
from mcg.errors import UserError


def run(
    weights: Path,
    source: Path,
    /,
    out: Path,
    format: Literal["visdrone", "coco", "yolo"] = "visdrone",
    threshold: float | None = None,
    size: str | None = None,
    draw: bool = True,
    device: str | None = None,
) -> None:
    """Detect objects in images, and write results files and pictures.

    Args:
        weights: A run folder or a weights file.
        source: An image, a folder of images or a quoted glob pattern.
        out: A new folder for the results. The pictures go in its pictures/.
        format: The format of the results.
        threshold: The lowest score kept, from 0 to 1. By default the one of best F1 in validation.
        size: The input size, N or HxW. By default the one the model was trained at.
        draw: Draw the detections on copies of the images.
        device: cpu, cuda or cuda:N. By default a GPU if there is one.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"--threshold {threshold}: give a score from 0 to 1.")

    from mcg.infer.detector import Detector
    from mcg.infer.predict import find_sources, predict

    images = find_sources(source)
    errors = predict(Detector.load(weights, size, device), images, out, format, threshold, draw)
    notice(f"Wrote the results for {len(images) - len(errors):,} images to {out}.")
    if errors:
        raise UserError(f"{len(errors)} of the images could not be read; they are named above.")
