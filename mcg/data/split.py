"""A split: samples read by position, or in runs."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple, overload

import numpy as np
from numpy.typing import NDArray

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.images.decode import image_size
from mcg.runtime.console import notice

UNNAMED = "all"  # the only split of a data set that does not say what it is for
POOLS = ("train", "trainval", UNNAMED)  # the splits that may be trained on, in order of preference
PREVIEWS = 256


def training_pool(names: Container[str]) -> str | None:
    """The split to train on. `trainval` holds val's images too, so it serves only without a val."""
    pools = (name for name in POOLS if name != "trainval" or "val" not in names)
    return next((name for name in pools if name in names), None)


class Preview(NamedTuple):
    sample: Sample  # without its image
    stored_size: tuple[int, int]  # of that image, which may be a reduced copy

    @classmethod
    def of(cls, sample: Sample) -> "Preview":
        size = sample.width, sample.height
        with suppress(UserError):  # whatever decodes the image will say so
            size = image_size(sample.image)
        return cls(replace(sample, image=b""), size)


class Split(Sequence[Sample]):
    name: str
    sequential = False  # whether `stream` is much quicker than reading by position
    sample_bytes = 2**18  # about what a stored sample takes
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

    def stream(self, positions: range, problems: Problems | None = None) -> Iterator[Sample]:
        """The samples at consecutive `positions`. Shards give them in one sequential read."""
        return (self.read(position, problems or Problems()) for position in positions)

    def without_images(self) -> list[Sample]:
        """Every sample's labels. Unlike a stream of shards, this does not import torch."""
        return [replace(sample, image=b"") for sample in self]

    def examples(self, count: int) -> Iterator[Sample]:
        """Up to `count` samples that stand for the rest, and are cheap to read."""
        count = min(count, len(self))
        return (self[len(self) * number // count] for number in range(count))

    @cached_property
    def previews(self) -> list[Preview]:
        """Examples, read once for all that a run chooses from its data."""
        return [Preview.of(sample) for sample in self.examples(PREVIEWS)]

    def select(self, positions: Sequence[int], problems: Problems) -> Iterator[Sample]:
        """The samples at any positions, with one stream for each run of consecutive ones."""
        for run in np.split(positions, np.flatnonzero(np.diff(positions) != 1) + 1):
            yield from self.stream(range(run[0], run[-1] + 1), problems) if len(run) else ()

    def check_files(self) -> None:
        """Refuse now what is known to fail later, such as an unfinished copy."""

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
        yield from self.stream(range(len(self)), problems)
        self._report(problems)

    def _report(self, problems: Problems) -> None:
        if not self._reported:
            self._reported = True
            for line in problems.lines(self.name):
                notice(line)


class SplitPart(Split):
    """Consecutive samples of another split, under a name of their own."""

    def __init__(self, whole: Split, name: str, positions: range) -> None:
        self.whole, self.name, self.positions = whole, name, positions
        self.sample_bytes, self.most_objects = whole.sample_bytes, whole.most_objects
        self.long_sides, self.sequential = whole.long_sides, whole.sequential

    def __len__(self) -> int:
        return len(self.positions)

    def read(self, position: int, problems: Problems) -> Sample:
        return self.whole.read(self.positions[position], problems)

    def stream(self, positions: range, problems: Problems | None = None) -> Iterator[Sample]:
        return self.whole.stream(self.positions[positions.start : positions.stop], problems)

    def examples(self, count: int) -> Iterator[Sample]:
        return self.whole.examples(count)

    @cached_property
    def previews(self) -> list[Preview]:
        return self.whole.previews

    def check_files(self) -> None:
        self.whole.check_files()

    def known_problems(self) -> Problems:
        return Problems()

    @property
    def shard_sizes(self) -> list[int]:
        return [len(run) for _, run in runs_in_shards(self.whole.shard_sizes, self.positions)]


def runs_in_shards(sizes: Sequence[int], positions: range) -> Iterator[tuple[int, range]]:
    """The number of each shard that `positions` touch, and their positions within it."""
    first = 0
    for number, size in enumerate(sizes):
        if run := range(max(0, positions.start - first), min(size, positions.stop - first)):
            yield number, run
        if (first := first + size) >= positions.stop:
            return
