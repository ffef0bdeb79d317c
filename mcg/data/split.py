"""A split: samples read one at a time, by position."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import overload

import numpy as np
from numpy.typing import NDArray

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.runtime.console import notice

UNNAMED = "all"  # the only split of a data set that does not say what it is for


class Split(Sequence[Sample]):
    name: str
    _reported = False

    @abstractmethod
    def read(self, position: int, problems: Problems) -> Sample:
        """The sample at `position`. What is odd in its labels is added to `problems`."""

    @abstractmethod
    def known_problems(self) -> Problems:
        """A fresh count of the problems that are known without reading any sample."""

    def stored_fingerprints(self) -> NDArray[np.uint64] | None:
        """Each sample's `Sample.fingerprint`, if they can be had without reading the samples."""
        return None

    @cached_property
    def most_objects(self) -> int:
        return max((len(sample.labels) for sample in self), default=0)

    @cached_property
    def long_sides(self) -> Counter[int]:
        """How many of the original images have each length as their longer side."""
        return Counter(max(sample.width, sample.height) for sample in self)

    @property
    def shard_sizes(self) -> Sequence[int]:
        """The lengths of the runs of samples that are stored together."""
        return [len(self)]

    @overload
    def __getitem__(self, index: int) -> Sample: ...
    @overload
    def __getitem__(self, index: slice) -> list[Sample]: ...
    def __getitem__(self, index: int | slice) -> Sample | list[Sample]:
        if isinstance(index, slice):
            return [self[position] for position in range(len(self))[index]]
        return self.read(range(len(self))[index], Problems())

    def __iter__(self) -> Iterator[Sample]:
        """Yield every sample. The first whole pass ends by showing the problems that it met."""
        problems = self.known_problems()
        for position in range(len(self)):
            yield self.read(position, problems)
        if not self._reported:
            self._reported = True
            for line in problems.lines(self.name):
                notice(line)
