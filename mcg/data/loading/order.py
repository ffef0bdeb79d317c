"""The order in which training sees the images: each once an epoch, in a new order each epoch.

Images are numbered by their position in the run, so step `s` takes positions `s * batch` onwards,
and a position's slot in its batch is `position % batch`. An order is a function of the seed, the
batch size and the data alone. So ranks read their parts without talking, and a run resumes in
mid-epoch on any number of them.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.data.split import runs_in_shards

WINDOW = 8  # shards whose samples are mixed together
SLOT_BYTES = 2**23  # about how much each slot of a batch reads ahead and shuffles
SHORTEST_RUN, LONGEST_RUN = 4, 256  # the same, in samples


def parts(count: int, number: int) -> list[range]:
    """`range(count)` in nearly equal parts, cut as ranks cut a batch."""
    return [range(*ends) for ends in pairwise(count * n // number for n in range(number + 1))]


class Block(NamedTuple):
    """Samples that are read in one sweep, then shuffled."""

    offsets: range  # in the epoch's shards, laid end to end
    positions: list[int]  # in the run, of each of those samples


class StreamOrder:
    """An order that can be read sequentially.

    Each epoch shuffles the shards, lays them end to end and cuts them into a few lanes. A lane
    fills some neighbouring slots of every batch. It is read from start to end in blocks, which
    give each of its slots a run of samples, in random order. So a rank that has whole lanes opens
    each of its shards once, and a rank that has part of a lane reads one range for each block.
    """

    def __init__(
        self, shard_sizes: Sequence[int], seed: int, batch: int, sample_bytes: int = 2**18
    ) -> None:
        self.sizes, self.seed, self.batch = np.array(shard_sizes), seed, batch
        self.starts, self.images = self.sizes.cumsum() - self.sizes, int(self.sizes.sum())
        self.run = min(max(power_of_two(SLOT_BYTES // sample_bytes), SHORTEST_RUN), LONGEST_RUN)
        # Lanes are longer than shards, so that few shards are cut, and none twice.
        lanes = min(self.images // (2 * int(self.sizes.max())), max(WINDOW, batch // 8), batch)
        self.lanes = parts(batch, min(batch, max(2, power_of_two(lanes))))

    def __getitem__(self, position: int) -> int:
        """The sample at a position. A stream of `blocks` is far quicker."""
        epoch, slot = position // self.images, position % self.batch
        block = next(self.blocks(epoch, range(slot, slot + 1), position))
        offset = block.offsets[block.positions.index(position)]
        return next(self.stored(epoch, range(offset, offset + 1))).start

    def blocks(self, epoch: int, slots: range, first: int = 0) -> Iterator[Block]:
        """An epoch's blocks for `slots`, which are of one lane, from the position `first` on."""
        begin, end = epoch * self.images, (epoch + 1) * self.images
        lane = next(lane for lane in self.lanes if slots.start in lane)
        laid = [self.lanes[n] for n in self._rng(3, epoch).permutation(len(self.lanes))]
        lane_start = sum(self._count(other, begin, end) for other in laid[: laid.index(lane)])
        count = -(-self.images // (self.run * self.batch))
        for number in range(count):
            low, high = (begin + self.images * n // count for n in (number, number + 1))
            if high <= first:
                continue
            start = lane_start + self._count(lane, begin, low)
            start += self._count(range(lane.start, slots.start), low, high)
            positions: list[int] = []
            for slot in slots:
                own = np.arange(low + (slot - low) % self.batch, high, self.batch)
                positions += self._rng(1, epoch, number, slot).permutation(own).tolist()
            yield Block(range(start, start + len(positions)), positions)

    def stored(self, epoch: int, offsets: range) -> Iterator[range]:
        """Where in the split `offsets` lie: a run of samples for each shard."""
        shards = self._rng(0, epoch).permutation(len(self.sizes))
        for number, run in runs_in_shards(self.sizes[shards].tolist(), offsets):
            start = int(self.starts[shards[number]])
            yield range(start + run.start, start + run.stop)

    def rest_of_lane(self, epoch: int, slots: range, block: Block) -> range:
        """The offsets that `slots` read without a gap, from `block` on."""
        if slots not in self.lanes:
            return block.offsets
        left = self._count(slots, min(block.positions), (epoch + 1) * self.images)
        return range(block.offsets.start, block.offsets.start + left)

    def _count(self, slots: range, low: int, high: int) -> int:
        """How many positions from `low` up to `high` are in `slots`."""
        before_low, before_high = (
            step * len(slots) + min(max(slot - slots.start, 0), len(slots))
            for step, slot in (divmod(low, self.batch), divmod(high, self.batch))
        )
        return before_high - before_low

    def _rng(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, *purpose])


def power_of_two(most: int) -> int:
    return 1 << max(0, most.bit_length() - 1)


class SampleOrder:
    """A full shuffle of a few shards at a time, which reads each sample by its position.

    Runs that began under 0.1.0 or 0.2.0 keep this order.
    """

    def __init__(self, shard_sizes: Sequence[int], seed: int) -> None:
        self.sizes, self.seed = np.array(shard_sizes), seed
        self.starts = self.sizes.cumsum() - self.sizes
        self._first, self._window = 0, np.zeros(0, np.int64)

    def __getitem__(self, position: int) -> int:
        return int(self.window(position)[position - self._first])

    def window(self, position: int) -> NDArray[np.int64]:
        """The samples of the shards that are being read at `position`."""
        if not 0 <= position - self._first < len(self._window):
            epoch, within = divmod(position, int(self.sizes.sum()))
            shards = np.random.default_rng([self.seed, 0, epoch]).permutation(len(self.sizes))
            windows = np.array_split(shards, -(-len(shards) // WINDOW))
            ends = np.cumsum([self.sizes[window].sum() for window in windows])
            number = int(ends.searchsorted(within, "right"))
            samples = [self.starts[i] + np.arange(self.sizes[i]) for i in windows[number]]
            rng = np.random.default_rng([self.seed, 1, epoch, number])
            self._window = rng.permutation(np.concatenate(samples))
            self._first = position - within + int(ends[number]) - len(self._window)
        return self._window
