"""Reads one rank's samples ahead of their turn, with a thread for each lane of the order."""

import itertools
import threading
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from queue import SimpleQueue

from mcg.data.loading.order import StreamOrder
from mcg.data.sample import Sample
from mcg.data.split import Split

Placed = dict[int, Sample]  # by position in the run


def stream_steps(split: Split, order: StreamOrder, slots: range, step: int) -> Generator[Placed]:
    """Endless: the samples in `slots` of each batch from `step` on. Holds two blocks a lane."""
    cuts = (range(max(a.start, slots.start), min(a.stop, slots.stop)) for a in order.lanes)
    with ExitStack() as threads:
        lanes = [
            (cut, threads.enter_context(closing(_Ahead(_blocks(split, order, cut, step)))))
            for cut in cuts
            if cut
        ]
        held: Placed = {}
        for first in itertools.count(step * order.batch, order.batch):
            for cut, blocks in lanes:
                while first + cut[-1] not in held:
                    held |= blocks.take()
            yield {first + slot: held.pop(first + slot) for slot in slots}


def _blocks(split: Split, order: StreamOrder, slots: range, step: int) -> Generator[Placed]:
    first = step * order.batch
    for epoch in itertools.count(first // order.images):
        samples: Iterator[Sample] = iter(())
        opened = range(0)
        for block in order.blocks(epoch, slots, first):
            if not block.positions:
                continue
            if block.offsets.start not in opened:
                opened = order.rest_of_lane(epoch, slots, block)
                samples = itertools.chain.from_iterable(
                    map(split.stream, order.stored(epoch, opened))
                )
            placed = zip(block.positions, samples, strict=False)  # the samples run on
            yield {position: sample for position, sample in placed if position >= first}


class _Ahead:
    """Makes the next block while the last is in use.

    Its thread is a daemon, unlike a pool's, so that a silent server cannot hold up the exit.
    """

    def __init__(self, blocks: Generator[Placed]) -> None:
        self._wanted: SimpleQueue[bool] = SimpleQueue()
        self._made: SimpleQueue[Placed | Exception] = SimpleQueue()
        threading.Thread(target=self._make, args=(blocks,), daemon=True).start()

    def take(self) -> Placed:
        if isinstance(block := self._made.get(), Exception):
            raise block
        self._wanted.put(True)
        return block

    def close(self) -> None:
        self._wanted.put(False)

    def _make(self, blocks: Generator[Placed]) -> None:
        with closing(blocks):
            try:
                self._made.put(next(blocks))
                while self._wanted.get():
                    self._made.put(next(blocks))
            except Exception as error:
                self._made.put(error)
