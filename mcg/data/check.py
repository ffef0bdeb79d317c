"""A pass over all samples that names every faulty one, so that one round of mending is enough."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from mcg.data.formats.base import RawSplit
from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.images.decode import load_image
from mcg.runtime.parallel import parallel_map

T = TypeVar("T")

MOST_FAULTS = 100  # so many have one cause, which the first of them shows


class Faults:
    """What was refused in the splits read so far."""

    def __init__(self) -> None:
        self.messages: set[str] = set()

    def read(
        self, split: Split, positions: Sequence[int], work: Callable[[Sample], T], found: Problems
    ) -> Iterator[T]:
        """Yield what `work` makes of each sound sample. Its labels' problems go into `found`."""
        if split.sequential:  # a shard or a server fails for all its samples
            yield from parallel_map(work, split.select(positions, found))
            return

        def attempt(position: int) -> tuple[T, Problems] | UserError:
            problems = Problems()
            try:
                return work(split.read(position, problems)), problems
            except UserError as error:
                if not isinstance(split, RawSplit):
                    raise
                return error

        for outcome in parallel_map(attempt, positions):
            if isinstance(outcome, UserError):
                self.messages.add(str(outcome))
                if len(self.messages) == MOST_FAULTS:
                    self.stop_if_any()
            else:
                found.update(outcome[1])
                yield outcome[0]

    def stop_if_any(self) -> None:
        lines = sorted(self.messages)
        if len(lines) > 1:
            more = " or more" if len(lines) == MOST_FAULTS else ""
            lines.insert(0, f"{len(lines)}{more} files need mending:")
        if lines:
            raise UserError("\n".join(lines))


def check_image(source: Path | bytes, name: str) -> None:
    load_image(source, name, at_least=(1, 1))  # the smallest decoding still reads every byte
