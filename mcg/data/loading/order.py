"""The order in which training streams the shards."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

WINDOW = 8  # shards whose samples are mixed together


class SampleOrder:
    """An endless stream of sample indices: each once an epoch, in a new order each epoch.

    It depends on the seed alone, and any position can be looked up. So ranks and workers take
    their shares without talking, and a run resumes in mid-epoch on any number of them.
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
