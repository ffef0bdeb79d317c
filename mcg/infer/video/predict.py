"""Detections for a video, written as results, tracks and an annotated video."""

from collections import deque
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

import numpy as np

from mcg.detections import Detections
from mcg.detections.write import Format, Item, write_results
from mcg.errors import UserError
from mcg.files import atomic_folder
from mcg.infer.detector import Detector
from mcg.infer.video.files import VideoFrame, VideoReader, VideoWriter
from mcg.runtime import console

FRAMES, TRACKS, VIDEO = "frames", "tracks.txt", "video.mp4"


def detect_video(
    detector: Detector, video: VideoReader, threshold: float | None = None
) -> Iterator[tuple[VideoFrame, Detections]]:
    waiting: deque[VideoFrame] = deque()  # for their detections

    def images() -> Iterator[np.ndarray]:
        for frame in video:
            waiting.append(frame)
            yield frame.pixels

    return ((waiting.popleft(), found) for found in detector.stream(images(), threshold))


def predict_video(
    detector: Detector,
    source: Path,
    out: Path,
    format: Format = "visdrone",
    threshold: float | None = None,
    draw: bool = True,
    track: bool = False,
) -> tuple[int, UserError | None]:
    """Fill the new folder `out`. Returns the number of frames, and an error if some are damaged."""
    video, count = VideoReader(source), 0
    least = detector.threshold if threshold is None else threshold
    if track:
        from mcg.infer.video.tracks import WEAK, Tracker, mot_lines

    def results() -> Iterator[Item]:
        nonlocal count
        tracker = None
        frames = detect_video(detector, video, WEAK * least if track else least)
        for frame, found in console.track(frames, "Detecting", video.length):
            count += 1
            height, width = frame.pixels.shape[:2]
            shown = kept = found[found.scores >= least]
            if tracks:
                tracker = tracker or Tracker(least, float(video.rate), max(height, width))
                shown = tracker.update(found, frame.pixels)
                tracks.write(mot_lines(count, shown))
            if writer:
                writer.write(frame._replace(pixels=np.asarray(shown.draw(frame.pixels))))
            yield f"{count:06}", (width, height), kept

    with atomic_folder(out) as scratch, ExitStack() as files:
        tracks = files.enter_context((scratch / TRACKS).open("w")) if track else None
        writer = files.enter_context(closing(VideoWriter(scratch / VIDEO, video))) if draw else None
        write_results(scratch / FRAMES, format, results())
    if video.damaged_after is None:
        return count, None
    return count, UserError(
        f"{source}: damaged from about frame {video.damaged_after + 1:,}. Frames that are missing "
        "or cannot be decoded have no numbers; the rest are done."
    )
