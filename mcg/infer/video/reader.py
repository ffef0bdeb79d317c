"""Video from a file, a URL or a camera, a frame at a time."""

from collections.abc import Iterator
from fractions import Fraction
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError
from mcg.infer.inputs import Stream
from mcg.runtime.console import notice
from mcg.runtime.extras import needs_extra

with needs_extra("video"):
    import av

# Cameras write tags in any encoding. PyAV 19 always allows that, but needs Python 3.12.
_ANY_TAGS: dict[str, Any] = (
    {"metadata_errors": "ignore"} if int(av.__version__.split(".")[0]) < 19 else {}
)
TIMEOUTS = 10.0, 5.0  # seconds to wait for a stream to open, and for its next packet
_NETWORK = {
    "rtsp_flags": "prefer_tcp",  # UDP loses packets, and firewalls stop it
    "analyzeduration": "1000000",  # microseconds
    "reconnect": "1",  # for a file over HTTP, where it broke off
}


class VideoFrame(NamedTuple):
    pixels: NDArray[np.uint8]  # (H, W, 3) RGB, upright
    number: int  # from 1
    ticks: int  # since the first frame, in the video's time base
    duration: int
    pixel_aspect: Fraction


class Decoded(NamedTuple):
    """A frame in the video's own colours. Going to RGB costs as much as decoding, so it waits."""

    picture: av.VideoFrame
    number: int
    ticks: int
    duration: int
    pixel_aspect: Fraction

    def upright(self) -> VideoFrame:
        turns = round(self.picture.rotation / 90)
        pixels = np.rot90(np.asarray(self.picture.to_ndarray(format="rgb24"), np.uint8), turns)
        aspect = 1 / self.pixel_aspect if turns % 2 else self.pixel_aspect
        return VideoFrame(
            np.ascontiguousarray(pixels), self.number, self.ticks, self.duration, aspect
        )


class VideoReader:
    """One pass over a video. Frames before `start` seconds may be skipped, but are counted."""

    def __init__(self, source: Path | Stream, start: float = 0) -> None:
        self.source, self.start = source, start
        self.damaged_after: int | None = None  # so many frames, if the pass met damage
        self._container = _open(source)
        stream = self._container.streams.best("video")
        if not isinstance(stream, av.VideoStream):
            self.close()
            raise UserError(f"{source}: holds no video.")
        # Not decoded by frame threads, which pass over damage near the end in silence.
        self._stream, self._format = stream, self._container.format.name
        self.length = stream.frames or None  # as the file states it, if it does
        self.rate = _fraction(stream.guessed_rate or 30)
        self.time_base = _fraction(stream.time_base or 1 / self.rate)
        self._count = 0  # of the frames so far
        self._reached = 0.0  # the latest time in any track, sound included

    @property
    def live(self) -> bool:
        """Whether frames come at their own pace, and with no known end."""
        sized = (self._container.size or 0) > 0 and self._format != "hls"  # as a playlist is
        return isinstance(self.source, Stream) and not (self._container.duration or sized)

    def close(self) -> None:
        self._container.close()

    def __iter__(self) -> Iterator[Decoded]:
        usual = max(1, round(1 / (self.rate * self.time_base)))
        aspect = _fraction(self._stream.sample_aspect_ratio or 1)
        stated = (self._container.duration or 0) / av.time_base
        shift, ticks = None, -usual
        for picture in self._decoded():
            # AVI stores no times of presentation, and FFmpeg's guesses come out of order.
            time = picture.dts if self._format == "avi" else picture.pts
            if shift is None and self._count > 1:  # frames were skipped
                shift = -(self._stream.start_time or 0)
            # Times may be missing, and they start again where recordings were joined.
            if time is not None and (shift is None or time + shift <= ticks):
                shift = ticks + usual - time
            ticks = ticks + usual if time is None or shift is None else time + shift
            shift = shift or 0
            yield Decoded(picture, self._count, ticks, picture.duration or usual, aspect)
        if self._count == 0:
            raise UserError(f"{self.source}: holds no frame that can be decoded.")
        # Some formats end without an error where a file was cut off.
        if max(self._reached, played := float((ticks + usual) * self.time_base)) < stated - 0.5:
            notice(
                f"{self.source}: should last {stated:.1f} s, but its frames end at {played:.1f}."
            )

    def _decoded(self) -> Iterator[av.VideoFrame]:
        """Goes on past damage, as players do: a radio link can leave some in any recording."""
        before = None
        # A transport stream can lose whole frames without a word. Only its times show that.
        most = 2.5 / (self.rate * self.time_base) if self._format == "mpegts" else inf
        for packet in self._from_start(self._packets()):
            gap = 0 if packet.dts is None or before is None else packet.dts - before
            self._note(packet.is_corrupt or gap > most)
            before = packet.dts
            try:
                pictures = self._stream.decode(packet)
            except av.FFmpegError:
                self._note(True)
                continue
            for picture in pictures:
                self._note(picture.is_corrupt)
                self._count += 1
                yield picture

    def _packets(self) -> Iterator[av.Packet]:
        try:
            for packet in self._container.demux():
                if packet.pts is not None and packet.time_base:
                    end = float((packet.pts + (packet.duration or 0)) * packet.time_base)
                    self._reached = max(self._reached, end)
                if packet.stream_index == self._stream.index:
                    yield packet
        except av.FFmpegError:  # in the container itself, or the connection
            self._note(True)
            yield av.Packet()  # brings out the frames that the decoder still holds

    def _from_start(self, packets: Iterator[av.Packet]) -> Iterator[av.Packet]:
        """From the last key frame before `start`. Seeking would lose count of the frames."""
        first = self._stream.start_time
        if not self.start or first is None or self._format == "avi":
            yield from packets
            return
        target = first + self.start / self.time_base
        held: list[av.Packet] = []
        key, latest = -inf, -inf
        for packet in packets:
            pts, dts = packet.pts, latest if packet.dts is None else packet.dts
            if pts is None or dts < latest:  # the end, or times that start again
                held.append(packet)
                break
            latest = dts
            if pts < key:  # shown before the key frame, and made from frames before that
                self._count += 1
                continue
            if packet.is_keyframe and first < pts <= target:
                self._count += sum(not one.is_discard for one in held)
                held, key = [], pts
            held.append(packet)
            if dts > target:
                break
        yield from held
        yield from packets

    def _note(self, damaged: bool) -> None:
        if damaged and self.damaged_after is None:
            self.damaged_after = self._count


def _open(source: Path | Stream) -> av.container.InputContainer:
    try:
        if isinstance(source, Path):
            # Absolute, or FFmpeg would take a name with a colon for a URL.
            return av.open(str(source.absolute()), **_ANY_TAGS)
        if source.is_camera:
            return av.open(source.address, format="v4l2", timeout=TIMEOUTS)
        return av.open(source.address, options=_NETWORK, timeout=TIMEOUTS, **_ANY_TAGS)
    except av.FFmpegError as error:
        # Only the cause is told: the error itself holds the address, with any password.
        cause = "no answer" if isinstance(error, av.ExitError) else error.strerror
    if isinstance(source, Path):
        raise UserError(f"{source}: cannot be decoded ({cause}). Replace it.")
    raise UserError(f"{source}: cannot be opened ({cause}).")


def _fraction(ratio: Any) -> Fraction:
    """PyAV gives ratios as a type of its own in some versions."""
    return Fraction(ratio.numerator, ratio.denominator)
