"""Problems in a split's labels, and how each was handled. All that is skipped is counted."""

from collections import Counter
from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numpy.typing import NDArray

EXAMPLES = 3


class Problem(Enum):
    EMPTY_BOX = "boxes with no width or height, skipped"
    OUTSIDE_BOX = "boxes wholly outside their image, skipped"
    PARTLY_OUTSIDE_BOX = "boxes partly outside their image, kept"
    DUPLICATE_BOX = "repeats of a box and its class, kept"
    OTHERS_BOX = "boxes of VisDrone's category 11 (others), neither trained on nor scored"
    FLAGGED_BOX = "boxes marked as difficult or to be ignored, kept as ignored regions"
    ROTATED_BOX = "rotated boxes, kept as the upright boxes around them"
    ORPHAN_BOX = "boxes of an image that the file does not list, skipped"
    MISSING_IMAGE = "labelled or listed images that are missing, skipped"
    LABELS_ONLY = "images known by their labels alone, good for scoring results only"
    UNLABELLED_IMAGE = "images without labels, skipped"
    BACKGROUND_IMAGE = "images without a label file, kept as background"
    TRAINING_IMAGE = "images that are in train too, not scored"
    KNOWN_IMAGE = "images that the weights trained on, not scored"
    TURNED_LABELS = "images labelled before their EXIF rotation, boxes turned upright"


class Problems:
    """A count of each kind, with the first few places where it occurred."""

    def __init__(self) -> None:
        self.counts: Counter[Problem] = Counter()
        self.examples: dict[Problem, list[str]] = {}

    def add(self, kind: Problem, *places: str, count: int = 1) -> None:
        self.counts[kind] += count
        self.examples[kind] = [*self.examples.get(kind, []), *places][:EXAMPLES]

    def add_rows(
        self, kind: Problem, flags: NDArray[np.bool_], place: Callable[[int], str]
    ) -> None:
        if rows := flags.nonzero()[0].tolist():
            self.add(kind, *map(place, rows[:EXAMPLES]), count=len(rows))

    def update(self, other: "Problems") -> None:
        for kind, count in other.counts.items():
            self.add(kind, *other.examples[kind], count=count)

    def lines(self, split: str) -> list[str]:
        return [
            f"{split}: {kind.value}: {self.counts[kind]:,} (first: {self.examples[kind][0]})"
            for kind in Problem
            if kind in self.counts
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            kind.name.lower(): {"count": self.counts[kind], "examples": self.examples[kind]}
            for kind in Problem
            if kind in self.counts
        }

    @classmethod
    def from_json(cls, found: dict[str, Any]) -> "Problems":
        problems = cls()
        for kind in Problem:
            if entry := found.get(kind.name.lower()):
                problems.add(kind, *entry["examples"], count=entry["count"])
        return problems
