"""A pass over all samples that names every faulty one, so that one round of fixes is enough."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from mcg.data.formats.base import RawSplit
from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.data.views import unchanged
from mcg.errors import UserError
from mcg.images.decode import load_image
from mcg.runtime.parallel import parallel_map

T = TypeVar("T")

MOST_FAULTS = 100  # so many have one cause, which the first of them shows
_SYSTEMATIC = 10  # faulty files for each valid one, from which the fault is in no single file
_PARTICULARS = re.compile(r"^.*?: |'.*?'|\S*/\S*|-?\d[\d.e+-]*")


class Faults:
    """What was refused in the splits read so far."""

    def __init__(self, hint: str = "") -> None:
        self.messages: set[str] = set()
        self.hint, self.valid = hint, 0

    def read(
        self, split: Split, positions: Sequence[int], work: Callable[[Sample], T], found: Problems
    ) -> Iterator[T]:
        """Yield what `work` makes of each valid sample. Its labels' problems go into `found`."""
        if split.sequential:  # a shard or a server fails for all its samples
            yield from parallel_map(work, split.select(positions, found))
            return

        def attempt(position: int) -> tuple[T, Problems, bool] | UserError:
            problems = Problems()
            try:
                sample = split.read(position, problems)
                return work(sample), problems, len(sample.labels) > 0
            except UserError as error:
                if not isinstance(unchanged(split), RawSplit):
                    raise
                return error

        for outcome in parallel_map(attempt, positions):
            if isinstance(outcome, UserError):
                self.messages.add(str(outcome))
                if len(self.messages) == MOST_FAULTS:
                    self.stop_if_any()
            else:
                found.update(outcome[1])
                self.valid += outcome[2]
                yield outcome[0]

    def stop_if_any(self) -> None:
        lines = sorted(self.messages)
        more = " or more" if len(lines) == MOST_FAULTS else ""
        causes = {_PARTICULARS.sub("", line) for line in lines}
        alike = len(causes) == 1 and "cannot be decoded" not in lines[0]
        if alike and len(lines) > max(3, _SYSTEMATIC * self.valid):
            count = f"{len(lines)}{more} files fail in the same way"
            lines = [f"{count}, so their format is not supported. The first:", lines[0]]
        elif len(lines) > 1:
            lines.insert(0, f"{len(lines)}{more} files need fixing:")
        if lines:
            raise UserError("\n".join(lines) + self.hint)


def check_image(sample: Sample) -> None:
    # The smallest decoding still reads every byte.
    load_image(sample.image, sample.place, (1, 1), sample.pixel_rule, strict=True)
