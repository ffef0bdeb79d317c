from pathlib import Path
from typing import Literal

from mcg.allocator import keep_freed_memory
from mcg.errors import UserError
from mcg.runtime.console import counted, notice


def run(
    weights: Path,
    source: Path,
    /,
    out: Path,
    format: Literal["visdrone", "coco", "yolo"] = "visdrone",
    threshold: float | None = None,
    size: str | None = None,
    tile: int | None = None,
    track: bool = False,
    draw: bool = True,
    for_scoring: bool = False,
    device: str | None = None,
) -> None:
    """Detect objects in images or a video, and write results files and annotated copies.

    Args:
        weights: A run folder, a weights file or an ONNX file from `mcg export`.
        source: An image, a folder of images, a quoted glob pattern or a video.
        out: A new folder for the results.
        format: The format of the results.
        threshold: The lowest score kept, from 0 to 1. By default the one of best F1 in validation.
        size: The input size, N or HxW. By default the one the model was trained at.
        tile: Run on overlapping tiles of this side, in pixels, too; 0 for none. By default, frames
            over twice as long as the training images get tiles.
        track: Give each object in a video an identity, and write tracks.txt in MOT's format.
        draw: Draw the detections on copies of the images or the video.
        for_scoring: Write all that `mcg eval` scores, as a challenge's submission needs.
        device: cpu, cuda or cuda:N. By default a GPU if there is one.
    """
    if threshold is not None and not 0 <= threshold <= 1:
        raise UserError(f"--threshold {threshold}: give a score from 0 to 1.")

    from mcg.infer.detector import Detector
    from mcg.infer.predict import VIDEO_SUFFIXES, find_sources, predict

    keep_freed_memory()
    if source.is_file() and source.suffix.lower() in VIDEO_SUFFIXES:
        if for_scoring:
            raise UserError(f"{source}: --for-scoring needs images.")
        from mcg.infer.video.predict import predict_video

        detector = Detector.load(weights, size, device, tile)
        frames, damage = predict_video(detector, source, out, format, threshold, draw, track)
        notice(f"Wrote the results for {counted(frames, 'frame')} to {out}.")
        if damage:
            raise damage
        return
    if track:
        raise UserError(f"{source}: --track needs a video file.")

    images = find_sources(source)
    detector = Detector.load(weights, size, device, tile)
    errors = predict(detector, images, out, format, threshold, draw, for_scoring)
    notice(f"Wrote the results for {counted(len(images) - len(errors), 'image')} to {out}.")
    if errors:
        raise UserError(f"{len(errors)} of the images could not be read; they are named above.")
