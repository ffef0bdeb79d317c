"""Detections for each frame of a video or a live stream."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from fractions import Fraction
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.detections import Detections
from mcg.detections.detections import Origin
from mcg.errors import UserError
from mcg.infer.inputs import Stream, find_video
from mcg.infer.video.live import LiveVideo
from mcg.infer.video.options import RECONNECT, VideoOptions
from mcg.infer.video.reader import VideoFrame, VideoReader
from mcg.runtime import console

if TYPE_CHECKING:
    from mcg.infer.detector import Detector


class FrameResult(NamedTuple):
    """One frame of a video, and what was found in it."""

    number: int  # from 1, counting the frames that were skipped too
    seconds: float  # since the first frame
    pixels: NDArray[np.uint8]  # (H, W, 3) RGB, upright
    detections: Detections  # with `tracks`, if they were asked for


def detect_video(
    detector: "Detector",
    source: Path | str,
    threshold: float | None = None,
    *,
    track: bool = False,
    every: int = 1,
    start: float | str = 0,
    end: float | str | None = None,
    reconnect: float = RECONNECT,
) -> Iterator[FrameResult]:
    """Yield the frames of a video with their detections, in bounded memory.

    Args:
        detector: The model to run.
        source: A video file, an RTSP, RTMP or HTTP address, or a camera such as `/dev/video0`.
            A live source's frames are dropped if the detector or the caller cannot keep up.
        threshold: The lowest score kept. By default the detector's own.
        track: Give each object an identity, in `detections.tracks`; 0 until it is confirmed.
        every: Take every Nth frame.
        start: Where to begin, in seconds or as `"1:30"`.
        end: Where to stop.
        reconnect: The seconds for which a live stream that stopped is tried again.
    """
    options = VideoOptions.of(track, every, start, end, reconnect)
    with closing(Video(find_video(source), options, Event())) as video:
        for frame, found, _ in video.detect(detector, threshold):
            yield FrameResult(frame.number, video.seconds(frame.ticks), frame.pixels, found)
        if damage := video.damage():
            console.notice(str(damage))


class Video:
    """The chosen frames of a file or a stream. They end early once `stop` is set."""

    def __init__(self, source: Path | Stream, options: VideoOptions, stop: Event) -> None:
        self.source, self.options, self._stop = source, options, stop
        reader = VideoReader(source, options.start)
        self._frames = LiveVideo(reader, options.reconnect, stop) if reader.live else reader
        self.live = isinstance(self._frames, LiveVideo)
        self.rate: Fraction = reader.rate / options.every
        self.time_base = self._frames.time_base
        self.length = options.frames_in(reader.length, float(reader.rate))

    def close(self) -> None:
        self._frames.close()

    def seconds(self, ticks: int) -> float:
        return float(ticks * self.time_base)

    def __iter__(self) -> Iterator[VideoFrame]:
        every, due, seconds = self.options.every, 0, 0.0
        for frame in self._frames:
            if self._stop.is_set() or (seconds := self.seconds(frame.ticks)) >= self.options.end:
                break
            if seconds >= self.options.start and frame.number >= due:
                due = frame.number + every
                yield frame._replace(duration=frame.duration * every).upright()
        if not due and not self._stop.is_set():
            cause = f"its frames end at {seconds:.1f} s" if seconds else "no frame came"
            if seconds >= self.options.end:
                cause = "no frame lies between --start and --end"
            raise UserError(f"{self.source}: {cause}, so there is nothing to detect in.")

    def detect(
        self,
        detector: "Detector",
        threshold: float | None,
        select: Callable[[Detections], Detections] = lambda found: found,
    ) -> Iterator[tuple[VideoFrame, Detections, Detections | None]]:
        """Each frame, its detections, and those on tracks, which weaker boxes may carry on."""
        lowest = least = detector.threshold if threshold is None else threshold
        if self.options.track:
            from mcg.infer.video.tracks import WEAK, Tracker

            lowest = WEAK * least
        tracker, tracked = None, None
        place = self.source if isinstance(self.source, Path) else str(self.source)
        for frame, found in self._found(detector, lowest):
            seconds = self.seconds(frame.ticks)
            found = replace(select(found), origin=Origin(place, frame.number, seconds))
            if self.options.track:
                tracker = tracker or Tracker(least, float(self.rate), max(frame.pixels.shape))
                found = tracker.update(found, frame.pixels, seconds if self.live else None)
                tracked = found[found.tracks != 0]
            yield frame, found[found.scores >= least], tracked

    def _found(self, detector: "Detector", least: float) -> Iterator[tuple[VideoFrame, Detections]]:
        if self.live:  # a batch would hold frames back until it was full
            return ((frame, detector(frame.pixels, least)) for frame in self)
        waiting: deque[VideoFrame] = deque()  # for their detections

        def images() -> Iterator[np.ndarray]:
            for frame in self:
                waiting.append(frame)
                yield frame.pixels

        return ((waiting.popleft(), found) for found in detector.stream(images(), least))

    @property
    def dropped(self) -> int:
        return self._frames.dropped if isinstance(self._frames, LiveVideo) else 0

    def damage(self) -> UserError | None:
        if isinstance(self._frames, LiveVideo) or self._frames.damaged_after is None:
            return None
        return UserError(
            f"{self.source}: damaged from about frame {self._frames.damaged_after + 1:,}. Frames "
            "that are missing or cannot be decoded have no numbers; the rest are done."
        )
