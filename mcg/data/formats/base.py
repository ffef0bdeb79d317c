"""What all readers share: pairing images with labels, and checking boxes against the image."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.layout import Part, key_of, names_of
from mcg.data.formats.text import check_object_count, number
from mcg.data.images import SIDEWAYS, Header, read_header
from mcg.data.problems import EXAMPLES, Problem, Problems
from mcg.data.sample import Classes, Sample
from mcg.data.split import Split
from mcg.errors import UserError

IGNORED = -1  # the label of a region in which nothing is scored
_OVERHANG = 0.01  # px; a box that crosses the border by less was only rounded


class Vocabulary(ABC):
    """Classes that take reading to know, and are therefore collected when first asked for."""

    @abstractmethod
    def collect(self) -> Classes: ...

    @cached_property
    def classes(self) -> Classes:
        return self.collect()


class Found(NamedTuple):
    """A reader's answer."""

    format: str
    classes: Classes | Vocabulary
    splits: Mapping[str, Split]


class Box(NamedTuple):
    place: str  # where it is written
    xyxy: tuple[float, float, float, float]
    label: int
    crowd: bool = False
    area: float | None = None


@dataclass
class Labels:
    """What a file says about one image, unchecked."""

    boxes: list[Box] = field(default_factory=list)
    size: tuple[int, int] | None = None  # of the image that the boxes were drawn on
    place: str = ""  # where that size is written
    image_id: int | str | None = None


class Entry(NamedTuple):
    name: str
    image: str  # from the split's root
    source: Any  # whatever the reader needs to find the labels


class RawSplit(Split):
    """A split of loose files. It holds their names only, and reads a sample on demand."""

    root: Path

    @abstractmethod
    def list_entries(self, problems: Problems) -> list[Entry]: ...

    @abstractmethod
    def read_labels(self, source: Any, size: tuple[int, int], problems: Problems) -> Labels:
        """The labels of an image whose upright width and height are `size`."""

    def header(self, entry: Entry) -> Header:
        return read_header(self.root / entry.image)

    @cached_property
    def _listing(self) -> tuple[list[Entry], Problems]:
        problems = Problems()
        entries = self.list_entries(problems)
        if not entries:
            found = "\n".join(problems.lines(self.name))
            raise UserError(f"{self.root}: split {self.name} has no image with labels.\n{found}")
        return entries, problems

    @property
    def entries(self) -> list[Entry]:
        return self._listing[0]

    def __len__(self) -> int:
        return len(self.entries)

    def known_problems(self) -> Problems:
        problems = Problems()
        problems.update(self._listing[1])
        return problems

    def read(self, position: int, problems: Problems) -> Sample:
        entry = self.entries[position]
        image, header = self.root / entry.image, self.header(entry)
        found = self.read_labels(entry.source, header.size, problems)
        boxes = found.boxes
        check_object_count(len(boxes), found.place)
        xyxy = np.array([box.xyxy for box in boxes], np.float64).reshape(-1, 4)
        if found.size and found.size != header.size:
            if header.orientation not in SIDEWAYS or found.size != header.size[::-1]:
                raise UserError(
                    f"{found.place}: labels an image of {found.size[0]}×{found.size[1]}, but "
                    f"{image} is {header.size[0]}×{header.size[1]}. Use the image that was "
                    "labelled, or correct the size if the boxes fit this one."
                )
            xyxy = _turn_upright(xyxy, header)
            problems.add(Problem.TURNED_LABELS, found.place)

        labels = np.array([box.label for box in boxes], np.int64)
        crowd = np.array([box.crowd for box in boxes], bool)
        ignored = labels == IGNORED
        kept = _check(boxes, xyxy, ~ignored & ~crowd, header.size, problems)
        areas = [box.area for box in boxes]
        return Sample(
            entry.name,
            image,
            *header.size,
            xyxy[kept],
            labels[kept],
            ignored_xyxy=xyxy[ignored],
            crowd_xyxy=xyxy[crowd],
            crowd_labels=labels[crowd],
            areas=None if not areas or None in areas else np.array(areas, np.float64)[kept],
            image_id=found.image_id,
        )


class PairedSplit(RawSplit):
    """A split with one label file an image."""

    keeps_background = False  # whether an image with no label file is one with no objects

    def __init__(self, name: str, part: Part) -> None:
        self.name, self.part, self.root = name, part, part.root

    def list_entries(self, problems: Problems) -> list[Entry]:
        labels: dict[str, str] = {}
        for file in self.part.labels:
            if (rival := labels.setdefault(key_of(file), file)) != file:
                raise UserError(f"{self.root / file}: labels the same image as {rival}. Keep one.")
        entries = []
        owners: dict[str, str] = {}
        for name, image in zip(
            names_of(self.part.images, self.root), self.part.images, strict=True
        ):
            label = labels.get(key_of(image))
            if label and (rival := owners.setdefault(label, image)) != image:
                raise UserError(
                    f"{self.root / label}: could label {rival} or {image}. Rename or remove one."
                )
            if label or self.keeps_background:
                entries.append(Entry(name, image, label))
            if not label:
                kept = self.keeps_background
                kind = Problem.BACKGROUND_IMAGE if kept else Problem.UNLABELLED_IMAGE
                problems.add(kind, str(self.root / image))
        for label in self.part.labels:
            if label not in owners:
                problems.add(Problem.MISSING_IMAGE, str(self.root / label))
        for place in self.part.missing:
            problems.add(Problem.MISSING_IMAGE, place)
        return entries if owners else []


def declared_size(width: object, height: object, place: str) -> tuple[int, int] | None:
    """The size that a label file gives its image. Tools write 0 or nothing for an unknown one."""
    size = round(number(width or 0, place)), round(number(height or 0, place))
    return size if min(size) > 0 else None


def distinct(names: dict[int, str]) -> dict[int, str]:
    """Tell classes of one name apart by their ids, since scores are listed by name."""
    uses = Counter(names.values())
    return {key: name if uses[name] == 1 else f"{name} ({key})" for key, name in names.items()}


def _check(
    boxes: list[Box],
    xyxy: NDArray[np.float64],
    objects: NDArray[np.bool_],
    size: tuple[int, int],
    problems: Problems,
) -> NDArray[np.bool_]:
    """Which `objects` to keep. Clipping or merging them would change scores, so neither is done."""
    low, high = xyxy[:, :2], xyxy[:, 2:]
    empty = objects & (high <= low).any(1)
    outside = objects & ~empty & ((high <= 0) | (low >= size)).any(1)
    kept = objects & ~empty & ~outside
    partly = kept & ((low < -_OVERHANG) | (high - _OVERHANG > size)).any(1)
    first: dict[object, int] = {}
    repeats = [first.setdefault(box[1:4], row) != row for row, box in enumerate(boxes)]
    for kind, found in {
        Problem.EMPTY_BOX: empty,
        Problem.OUTSIDE_BOX: outside,
        Problem.PARTLY_OUTSIDE_BOX: partly,
        Problem.DUPLICATE_BOX: kept & np.array(repeats, bool),
    }.items():
        if len(rows := found.nonzero()[0]):
            problems.add(kind, *(boxes[row].place for row in rows[:EXAMPLES]), count=len(rows))
    return kept


def _turn_upright(xyxy: NDArray[np.float64], header: Header) -> NDArray[np.float64]:
    """Move boxes from the stored pixels of a sideways image to its upright ones."""
    width, height = header.size
    top, left, bottom, right = xyxy.T
    if header.orientation in (6, 7):
        left, right = width - right, width - left
    if header.orientation in (7, 8):
        top, bottom = height - bottom, height - top
    return np.stack([left, top, right, bottom], 1)
