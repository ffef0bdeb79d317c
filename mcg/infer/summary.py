"""What a run of `predict` did and found."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mcg.errors import UserError

OBJECTS, SIGHTINGS = "objects", "detections in all frames"


@dataclass
class Summary:
    """`counts` has a row for each thing counted, such as `"objects"` or `"objects in zone 1"`.

    A row maps class names to numbers, summed over all sources.
    """

    out: Path
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    images: int = 0  # photos and rasters that were done
    frames: int = 0
    dropped: int = 0  # frames of a live stream that were skipped to keep up
    errors: list[UserError] = field(default_factory=list)  # of the files that are damaged

    @property
    def totals(self) -> dict[str, int]:
        """The objects of each class. In video without tracking, each frame's count anew."""
        totals = Counter(self.counts.get(OBJECTS))
        totals.update(self.counts.get(SIGHTINGS))
        return dict(totals)

    def to_json(self) -> dict[str, Any]:
        rest = {"out": str(self.out), "errors": list(map(str, self.errors))}
        return {"totals": self.totals} | vars(self) | rest


class Interrupted(KeyboardInterrupt):
    """Ctrl-C ended `predict`. What was done by then is written, and told in `summary`."""

    def __init__(self, summary: Summary) -> None:
        super().__init__(f"the results so far are in {summary.out}")
        self.summary = summary
