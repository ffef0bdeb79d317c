"""Video files in and out, a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError
from mcg.runtime.console import notice
from mcg.runtime.extras import needs_extra

with needs_extra("video"):
    import av
    from av.video.reformatter import ColorRange, Colorspace

# Cameras write tags in any encoding. PyAV 19 always allows that, but needs Python 3.12.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)


class VideoFrame(NamedTuple):
    pixels: NDArray[np.uint8]  # (H, W, 3) RGB, upright
    ticks: int  # since the first frame, in the video's time base
    duration: int
    pixel_aspect: Fraction


class VideoReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.damaged_after: int | None = None  # so many frames, if a pass met damage
        with self._opened() as stream:
            self.length = stream.frames or None  # as the file states it, if it does
            self.rate = Fraction(stream.guessed_rate or 30)
            self.time_base = Fraction(stream.time_base or 1 / self.rate)

    def __iter__(self) -> Iterator[VideoFrame]:
        usual = max(1, round(1 / (self.rate * self.time_base)))
        count, shift, ticks = 0, 0, -usual
        with self._opened() as stream:
            assert isinstance(stream.container, av.container.InputContainer)
            stated = (stream.container.duration or 0) / av.time_base
            aspect = Fraction(stream.sample_aspect_ratio or 1)
            for frame in self._decoded(stream.container, stream):
                # AVI stores no times of presentation, and FFmpeg's guesses come out of order.
                time = frame.dts if stream.container.format.name == "avi" else frame.pts
                # Times may be missing, and they start again where recordings were joined.
                if time is not None and (count == 0 or time + shift <= ticks):
                    shift = ticks + usual - time
                ticks = ticks + usual if time is None else time + shift
                turns = round(frame.rotation / 90)
                pixels = np.rot90(np.asarray(frame.to_ndarray(format="rgb24"), np.uint8), turns)
                yield VideoFrame(
                    np.ascontiguousarray(pixels),
                    ticks,
                    frame.duration or usual,
                    1 / aspect if turns % 2 else aspect,
                )
                count += 1
        if count == 0:
            raise UserError(f"{self.path}: holds no frame that can be decoded. Replace it.")
        played = float((ticks + usual) * self.time_base)
        if played < stated - 0.5:  # some formats end without an error where a file was cut off
            notice(f"{self.path}: should last {stated:.1f} s, but its frames end at {played:.1f}.")

    def _decoded(
        self, container: av.container.InputContainer, stream: av.VideoStream
    ) -> Iterator[av.VideoFrame]:
        """Goes on past damage, as players do: a radio link can leave some in any recording."""
        count, before = 0, None
        # A transport stream can lose whole frames without a word. Only its times show that.
        most = 2.5 / (self.rate * self.time_base) if container.format.name == "mpegts" else inf

        def note(damaged: bool) -> None:
            if damaged and self.damaged_after is None:
                self.damaged_after = count

        try:
            for packet in container.demux(stream):
                gap = 0 if packet.dts is None or before is None else packet.dts - before
                note(packet.is_corrupt or gap > most)
                before = packet.dts
                try:
                    frames = stream.decode(packet)
                except av.FFmpegError:
                    note(True)
                    continue
                for frame in frames:
                    note(frame.is_corrupt)
                    yield frame
                    count += 1
        except av.InvalidDataError:  # in the container itself
            note(True)

    @contextmanager
    def _opened(self) -> Iterator[av.VideoStream]:
        try:
            # Absolute, or FFmpeg would take a name with a colon for a URL.
            with av.open(str(self.path.absolute()), **_ANY_TAGS) as container:
                stream = container.streams.best("video")
                if not isinstance(stream, av.VideoStream):
                    raise UserError(f"{self.path}: holds no video.")
                # Not decoded by frame threads, which pass over damage near the end in silence.
                yield stream
        except av.FFmpegError as error:
            raise UserError(
                f"{self.path}: cannot be decoded ({error.strerror}). Replace it."
            ) from None


class VideoWriter:
    """H.264 in MP4, with the timing of the video that the frames came from."""

    def __init__(self, path: Path, source: VideoReader) -> None:
        self.container, self.time_base = av.open(str(path), "w"), source.time_base
        # A light quantiser, since outlines one pixel wide are the first thing to go.
        options = {"crf": "18", "preset": "veryfast"}
        self.stream = self.container.add_stream("libx264", source.rate, options)
        self.stream.codec_context.thread_type = "AUTO"  # x264 then works beside the caller
        self._durations: dict[int | None, int] = {}

    def write(self, frame: VideoFrame) -> None:
        height, width = frame.pixels.shape[:2]
        # Players want 4:2:0, which needs even sides.
        even = frame.pixels
        if height % 2 or width % 2:
            even = np.pad(even, ((0, height % 2), (0, width % 2), (0, 0)), "edge")
        codec = self.stream.codec_context
        if not codec.is_open:
            codec.height, codec.width = even.shape[:2]
            codec.pix_fmt, codec.time_base = "yuv420p", self.time_base
            codec.colorspace, codec.color_range = Colorspace.ITU709, ColorRange.MPEG
            codec.sample_aspect_ratio = frame.pixel_aspect
        picture = av.VideoFrame.from_ndarray(even, "rgb24").reformat(
            format="yuv420p", dst_colorspace=Colorspace.ITU709, dst_color_range=ColorRange.MPEG
        )
        picture.pts, picture.time_base = frame.ticks, self.time_base
        self._durations[frame.ticks] = frame.duration
        self._encode(picture)

    def close(self) -> None:
        with self.container:
            if self.stream.codec_context.is_open:
                self._encode(None)

    def _encode(self, picture: av.VideoFrame | None) -> None:
        for packet in self.stream.encode(picture):
            packet.duration = self._durations.pop(packet.pts)  # or the last frame may not play
            self.container.mux(packet)
