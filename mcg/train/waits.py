"""Notices when the steps wait for their batches, and says once what would help."""

import os
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

import torch

from mcg.runtime.console import counted, notice

T = TypeVar("T")

WARM_UP = 10  # steps, in which workers start and the first blocks are read
SECONDS, STEPS = 10, 30  # the least that a verdict rests on
TOLERATED = 0.15  # of the time


class Waits:
    def __init__(self, workers: int, device: torch.device) -> None:
        self.workers, self.device = workers, device
        self._read = 0.0  # seconds spent waiting for shards, in the present batch

    def reading(self, groups: Iterable[T]) -> Iterator[T]:
        asked = time.monotonic()
        for group in groups:
            self._read += time.monotonic() - asked
            yield group
            asked = time.monotonic()

    def loading(self, batches: Iterable[T]) -> Iterator[T]:
        """`batches`, which `reading` feeds on this thread."""
        began = asked = time.monotonic()
        waited, read, steps, told = 0.0, 0.0, -WARM_UP, False
        for batch in batches:
            now, steps = time.monotonic(), steps + 1
            if not told and self._device_is_idle():
                waited, read = waited + now - asked, read + self._read
            ripe = steps >= STEPS and now - began >= SECONDS
            if ripe and not told and waited > TOLERATED * (now - began):
                told = True
                notice(
                    f"Training waits for its images {waited / (now - began):.0%} of the time. "
                    + self._fix(reading=read > waited / 2)
                )
            if ripe or steps == 0:
                began, waited, read, steps = now, 0.0, 0.0, 0
            self._read = 0.0
            yield batch
            asked = time.monotonic()

    def _device_is_idle(self) -> bool:
        """The host runs ahead of a GPU, so it may wait while the GPU has work."""
        return self.device.type != "cuda" or torch.cuda.current_stream(self.device).query()

    def _fix(self, reading: bool) -> str:
        smaller = "pack smaller images with `mcg pack --max-side N`"
        if reading:
            return f"Reading is slow: give --cache for a URL, use a local disk, or {smaller}."
        cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        slow = f"Decoding is slow with {counted(self.workers, 'worker')}"
        if self.workers < cores - 1:
            return f"{slow}: give --workers {cores - 1}."
        return f"{slow}: give the job more cores, or {smaller}."
