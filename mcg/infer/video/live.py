"""Following a live stream: keeping up with it, and outlasting its breaks."""

from collections import deque
from collections.abc import Iterator
from contextlib import closing, suppress
from fractions import Fraction
from threading import Condition, Event, Thread
from time import monotonic

from mcg.errors import UserError
from mcg.infer.video.reader import Decoded, VideoReader
from mcg.runtime.console import notice

BACKLOG = 15  # frames that may wait for the detector. It rides out a network's bursts.
RETRY = 0.5  # seconds between tries
_POLL = 0.1


class LiveVideo:
    """A thread receives frames. The oldest is dropped when too many wait for their turn."""

    time_base = Fraction(1, 90_000)

    def __init__(self, first: VideoReader, reconnect: float, stop: Event) -> None:
        self.source, self.rate, self.reconnect = first.source, first.rate, reconnect
        self.dropped = 0
        self._frames: deque[Decoded] = deque(maxlen=BACKLOG)
        self._changed, self._stop, self._closed = Condition(), stop, Event()
        self._failure: BaseException | None = None
        self._count, self._ticks, self._received = 0, -1, monotonic()  # as of the last frame
        self._thread = Thread(target=self._follow, args=[first], daemon=True)
        self._thread.start()

    def __iter__(self) -> Iterator[Decoded]:
        while not self._stop.is_set():
            receiving = self._thread.is_alive()
            with self._changed:
                if receiving:
                    self._changed.wait_for(lambda: self._frames, _POLL)
                frame = self._frames.popleft() if self._frames else None
                self._changed.notify_all()
            if frame:
                yield frame
            elif not receiving:
                if self._failure:
                    raise self._failure
                return

    def close(self) -> None:
        self._closed.set()
        self._thread.join(1)  # one that waits on the network ends at its own timeout

    def _follow(self, video: VideoReader | None) -> None:
        try:
            while video:
                before = self._count
                with closing(video), suppress(UserError):  # it may break off before any frame
                    self._receive(video)
                if self._count > before and self.reconnect and not self._closed.is_set():
                    notice(f"{self.source}: the stream stopped. Trying for {self.reconnect:g} s.")
                video = self._reopened()
        except BaseException as error:
            self._failure = error

    def _reopened(self) -> VideoReader | None:
        while monotonic() - self._received < self.reconnect and not self._closed.wait(RETRY):
            with suppress(UserError):
                return VideoReader(self.source)
        return None

    def _receive(self, video: VideoReader) -> None:
        scale, began, offset = video.time_base / self.time_base, None, 0
        for frame in video:
            if began is None:
                began = monotonic()
                if self._count:  # the break keeps its length in the times
                    notice(f"{self.source}: the stream is back.")
                    offset = self._ticks + round((began - self._received) / self.time_base)
            due = began + float(frame.ticks * video.time_base)
            self._count += 1
            self._ticks = max(self._ticks + 1, offset + round(frame.ticks * scale))
            duration = max(1, round(frame.duration * scale))
            self._put(frame._replace(number=self._count, ticks=self._ticks, duration=duration), due)
            self._received = monotonic()
            if self._closed.is_set():
                return

    def _put(self, frame: Decoded, due: float) -> None:
        with self._changed:
            # Frames that come early, as HLS's do in whole segments, are no reason to drop any.
            self._changed.wait_for(lambda: len(self._frames) < BACKLOG, min(due - monotonic(), 1))
            self.dropped += len(self._frames) == BACKLOG
            self._frames.append(frame)
            self._changed.notify_all()
