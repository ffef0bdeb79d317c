"""Splits that show another one with other classes, or only some of its samples."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.split import Split


class Changed(Split):
    """Every sample passes through `change`, which leaves its image alone."""

    def __init__(self, source: Split, change: Callable[[Sample], Sample]) -> None:
        self.source, self.change, self.name = source, change, source.name
        self.sequential, self.sample_bytes = source.sequential, source.sample_bytes

    def __len__(self) -> int:
        return len(self.source)

    def __iter__(self) -> Iterator[Sample]:
        return map(self.change, self.source)

    def read(self, position: int, problems: Problems) -> Sample:
        return self.change(self.source.read(position, problems))

    def stream(self, positions: range, problems: Problems | None = None) -> Iterator[Sample]:
        return map(self.change, self.source.stream(positions, problems))

    def without_images(self) -> list[Sample]:
        return list(map(self.change, self.source.without_images()))

    def examples(self, count: int) -> Iterator[Sample]:
        return map(self.change, self.source.examples(count))

    def known_problems(self) -> Problems:
        return self.source.known_problems()

    def stored_fingerprints(self) -> NDArray[np.uint64] | None:
        return self.source.stored_fingerprints()

    def check_files(self) -> None:
        self.source.check_files()

    @cached_property
    def most_objects(self) -> int:
        """At most, where classes are dropped."""
        return self.source.most_objects

    @cached_property
    def long_sides(self) -> Counter[int]:
        return self.source.long_sides

    @property
    def shard_sizes(self) -> Sequence[int]:
        return self.source.shard_sizes


class Subset(Split):
    """The samples at `positions`, which ascend."""

    def __init__(self, source: Split, positions: Sequence[int]) -> None:
        self.source, self.positions, self.name = source, positions, source.name
        self.sequential, self.sample_bytes = source.sequential, source.sample_bytes

    def __len__(self) -> int:
        return len(self.positions)

    def read(self, position: int, problems: Problems) -> Sample:
        return self.source.read(self.positions[position], problems)

    def stream(self, positions: range, problems: Problems | None = None) -> Iterator[Sample]:
        wanted = self.positions[positions.start : positions.stop]
        return self.source.select(wanted, problems or Problems())

    def known_problems(self) -> Problems:
        return Problems()


def unchanged(split: Split) -> Split:
    return unchanged(split.source) if isinstance(split, Changed) else split
