"""Splits that are stored as tars, whoever wrote them."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import BinaryIO, NamedTuple

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.store import Store
from mcg.data.shards.tars import DAMAGE, Members, streamed, unpacked, walked
from mcg.data.split import Split, runs_in_shards
from mcg.errors import UserError

Parser = Callable[[BinaryIO], Iterator[Members]]


class Span(NamedTuple):
    """Bytes of a shard that hold some run of samples."""

    start: int
    stop: int | None
    skipped: int = 0  # samples between `start` and the run


class TarSplit(Split):
    sequential = True

    def __init__(self, store: Store, name: str, files: list[str], sizes: list[int]) -> None:
        self.store, self.name, self.files = store, name, files
        self._sizes, self._length = sizes, sum(sizes)

    @abstractmethod
    def span(self, shard: int, run: range) -> Span: ...

    @abstractmethod
    def decode(self, shard: int, offset: int, members: Members, problems: Problems) -> Sample:
        """The sample at `offset` in its shard."""

    @property
    def shard_sizes(self) -> list[int]:
        return self._sizes

    def __len__(self) -> int:
        return self._length

    def read(self, position: int, problems: Problems) -> Sample:
        (sample,) = self._samples(range(position, position + 1), walked, problems)
        return sample

    def stream(self, positions: range, problems: Problems | None = None) -> Iterator[Sample]:
        return self._samples(positions, streamed, problems or Problems())

    def without_images(self) -> list[Sample]:
        samples = self._samples(range(len(self)), walked, problems := self.known_problems())
        labels = [replace(sample, image=b"") for sample in samples]
        self._report(problems)
        return labels

    def _samples(self, positions: range, parse: Parser, problems: Problems) -> Iterator[Sample]:
        self.check_files()
        for shard, run in runs_in_shards(self._sizes, positions):
            for offset, members in zip(run, self._members(shard, run, parse), strict=True):
                yield self.decode(shard, offset, members, problems)

    def _members(self, shard: int, run: range, parse: Parser) -> Iterator[Members]:
        name, span, reached = self.files[shard], self.span(shard, run), run.start
        with self.store.reading(name), self.store.open(name, span.start, span.stop) as file:
            try:
                for members in islice(parse(unpacked(file, name)), span.skipped, None):
                    yield members
                    if (reached := reached + 1) == run.stop:
                        return
            except DAMAGE:
                pass
            except UserError as error:  # webdataset adds the repr of the file to any error
                raise UserError(str(error).partition(" @ <")[0]) from None
        raise self.store.damaged(name, f"is corrupted or cut short at sample {reached}")
