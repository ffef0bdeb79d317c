"""Ends every rank soon after one fails or hangs, and picks one of them to say why.

Ranks that wait in a collective for a failed one would wait for minutes, and NCCL's own timeout does
not cover replayed graphs. So each rank has a thread that follows the others through torch's store.
"""

import math
import os
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import torch
import torch.distributed as dist

from mcg.train.distributed.voice import MISTAKES, keep_silent, let_speak

TICK = 0.25  # seconds
LEADER_FAILS_WITHIN = 5  # seconds, if the mistake is every rank's
EXIT_WITHIN = 10  # seconds


class Watchdog:
    def __init__(self, store: dist.Store, rank: int, size: int) -> None:
        self.rank, self.size = rank, size
        self.timeout = float(os.environ.get("MCG_HANG_SECONDS", 40))
        self._root = self._store = store
        self._blocks, self._inside, self._armed, self._closed = 0, False, False, False
        self._status, self._speaks, self._failure_known = 0, False, False
        self._last_beat = 0
        self._gpu_work: deque[torch.cuda.Event] = deque()
        # Time is counted in ticks, not by the clock, so that a suspended job does not time out.
        self._now, self._deadline = 0.0, math.inf
        self._poller = threading.Thread(target=self._poll, daemon=True)
        self._poller.start()
        threading.Thread(target=self._count_down, daemon=True).start()

    @contextmanager
    def watching(self) -> Iterator[None]:
        """All ranks enter the block. They may go on after it, unless only some of them failed."""
        if self._inside:
            yield
            return
        self._blocks += 1
        self._store = dist.PrefixStore(f"block {self._blocks}", self._root)
        self._status, self._speaks, self._failure_known = 0, False, False
        self._deadline, self._inside, self._armed = self._now + self.timeout, True, True
        self._store.add(f"watched {self.rank}", 1)
        try:
            yield
        except Exception as error:
            self._fail(error)
            raise
        finally:
            self._inside = False
            if not self._status:
                self._armed = False
                with suppress(RuntimeError):  # the rank that holds the store may have finished
                    self._store.add(f"watched {self.rank}", -1)

    @contextmanager
    def excused(self) -> Iterator[None]:
        """For work that may hold the GIL for long, such as parsing a huge annotation file."""
        self._store.add(f"watched {self.rank}", -1)
        try:
            yield
        finally:
            self._store.add(f"watched {self.rank}", 1)

    def expect(self, event: torch.cuda.Event) -> None:
        """The GPU must reach this recorded event within the timeout of reaching the one before."""
        self._gpu_work.append(event)

    def close(self) -> None:
        """At exit. By now a failure's message is printed, so the other ranks may end."""
        if self._closed:
            return
        self._closed = True
        self._deadline, self._armed = self._now + EXIT_WITHIN, bool(self._status)
        if self._speaks:
            sys.stderr.flush()
            with suppress(RuntimeError):
                self._store.add("exit status", self._status)
        self._poller.join(EXIT_WITHIN)  # torch aborts if Python ends under a call to the store

    def _fail(self, error: Exception) -> None:
        mistake = isinstance(error, MISTAKES)
        self._status, self._failure_known = 2 if mistake else 1, True
        try:
            self._store.add("failures", 1)
            self._store.add("mistakes", int(mistake))
            # The leader goes first, so that it has cleaned up before the job ends.
            for _ in range(int(LEADER_FAILS_WITHIN / TICK) if mistake and self.rank else 0):
                if self._store.add("speakers", 0):
                    break
                time.sleep(TICK)
            self._speaks = self._store.add("speakers", 1) == 1
        except RuntimeError:  # the store is gone
            self._speaks = not mistake or self.rank == 0
        if self._speaks:
            let_speak(error)
        elif mistake:
            keep_silent(error)
        else:  # most likely a lost connection to the rank that failed first
            time.sleep(LEADER_FAILS_WITHIN)
            raise SystemExit(1) from None

    def _poll(self) -> None:
        try:
            while not self._closed:
                if self._armed:
                    self._check(self._store)
                time.sleep(TICK)
        except RuntimeError:  # the store is gone, or the GPU has failed
            time.sleep(TICK)
            if self._failure_known and not self._speaks:
                os._exit(self._status or 1)

    def _check(self, store: dist.Store) -> None:
        if (status := store.add("exit status", 0)) and not self._speaks:
            self._exit_with(status)
        if store.add("failures", 0):
            if store is self._store and not self._closed:
                self._failure_known = True
                if store.add("mistakes", 0) == self.size:
                    self._deadline, self._armed = self._now + self.timeout, self._inside
        elif not (hang := self._hang(store)):
            self._deadline = self._now + self.timeout
        elif self._deadline - self._now < self.timeout / 4:
            self._failure_known = True
            if store.add("speakers", 1) == 1:
                self._say(hang)
                store.add("exit status", 1)
                self._exit_with(1)

    def _exit_with(self, status: int) -> None:
        """Exits, once the others can have read the status: the store may end with this rank."""
        self._armed = False
        time.sleep(6 * TICK)
        os._exit(status)

    def _hang(self, store: dist.Store) -> str | None:
        """What has made no progress since the last look."""
        store.add(f"beat {self.rank}", 1)
        other = (self.rank + 1) % self.size
        before, self._last_beat = self._last_beat, store.add(f"beat {other}", 0)
        if self._last_beat == before and store.add(f"watched {other}", 0) > 0:
            return f"rank {other} does not respond"
        finished = not self._gpu_work
        while self._gpu_work and _reached(self._gpu_work[0]):
            self._gpu_work.popleft()
            finished = True
        if not finished:
            return f"a step hangs on the GPU of rank {self.rank}. If it recurs, train with --eager"
        return None

    def _count_down(self) -> None:
        """Apart from the polling, since a call to the store may hang too."""
        while not self._armed or self._now < self._deadline:
            time.sleep(TICK)
            self._now += TICK
        if not self._failure_known:
            self._say(f"rank {self.rank} has lost its connection to the first node")
        os._exit(self._status or 1)

    def _say(self, hang: str) -> None:
        limit = f"The limit for a hang is MCG_HANG_SECONDS={self.timeout:g}."
        print(f"mcg: ending the job, as {hang}. {limit}", file=sys.stderr, flush=True)


def _reached(event: torch.cuda.Event) -> bool:
    torch.cuda.set_device(event.device)  # or this thread would open a context on GPU 0
    return event.query()
