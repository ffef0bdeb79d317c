"""What all readers share: pairing images with labels, and checking boxes against the image."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.layout import Part, key_of, names_of
from mcg.data.formats.text import check_object_count, number
from mcg.data.problems import Problem, Problems
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.images.decode import SIDEWAYS, Header, read_header

IGNORED = -1  # the label of a region in which nothing is scored
_OVERHANG = 0.01  # px; a box that crosses the border by less was only rounded


class Vocabulary(ABC):
    """Classes that take reading to know, and are therefore collected when first asked for."""

    @abstractmethod
    def collect(self) -> Classes: ...

    @cached_property
    def classes(self) -> Classes:
        return self.collect()


class FoundDataset(NamedTuple):
    """A reader's answer."""

    format: str
    classes: Classes | Vocabulary
    splits: Mapping[str, Split]


@dataclass(frozen=True)
class Labels:
    """What a file says about one image, unchecked."""

    xyxy: NDArray[np.float64]  # (N, 4)
    labels: NDArray[np.int64]  # (N,)
    box_place: Callable[[int], str]  # where a box is written
    crowd: NDArray[np.bool_] | None = None  # (N,)
    areas: NDArray[np.float64] | None = None  # (N,)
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
        return checked_sample(entry.name, image, header, found, problems)


def checked_sample(
    name: str, image: Path | bytes, header: Header, found: Labels, problems: Problems
) -> Sample:
    xyxy, labels = found.xyxy, found.labels
    check_object_count(len(labels), found.place)
    if found.size and found.size != header.size:
        if header.orientation not in SIDEWAYS or found.size != header.size[::-1]:
            file = image if isinstance(image, Path) else "the image"
            raise UserError(
                f"{found.place}: labels an image of {found.size[0]}×{found.size[1]}, but "
                f"{file} is {header.size[0]}×{header.size[1]}. Use the image that was "
                "labelled, or correct the size if the boxes fit this one."
            )
        xyxy = _turn_upright(xyxy, header)
        problems.add(Problem.TURNED_LABELS, found.place)

    crowd = np.zeros(len(labels), bool) if found.crowd is None else found.crowd
    ignored = labels == IGNORED
    kept = _check(found, xyxy, ~ignored & ~crowd, header.size, problems)
    return Sample(
        name,
        image,
        *header.size,
        xyxy[kept],
        labels[kept],
        ignored_xyxy=xyxy[ignored],
        crowd_xyxy=xyxy[crowd],
        crowd_labels=labels[crowd],
        areas=found.areas[kept] if found.areas is not None and len(labels) else None,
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
    found: Labels,
    xyxy: NDArray[np.float64],
    objects: NDArray[np.bool_],
    size: tuple[int, int],
    problems: Problems,
) -> NDArray[np.bool_]:
    """Which `objects` to keep. Clipping or merging them would change scores, so neither is done."""
    (left, top, right, bottom), (width, height) = xyxy.T, size
    empty = objects & ((right <= left) | (bottom <= top))
    inside = (right > 0) & (bottom > 0) & (left < width) & (top < height)
    kept = objects & ~empty & inside
    overhang = np.max([-left, -top, right - width, bottom - height], 0)
    for kind, rows in {
        Problem.EMPTY_BOX: empty,
        Problem.OUTSIDE_BOX: objects & ~empty & ~inside,
        Problem.PARTLY_OUTSIDE_BOX: kept & (overhang > _OVERHANG),
        Problem.DUPLICATE_BOX: kept & _repeats(np.array([*xyxy.T, found.labels, objects])),
    }.items():
        problems.add_rows(kind, rows, found.box_place)
    return kept


def _repeats(columns: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which rows equal an earlier one. `np.unique` takes several times as long."""
    order = np.lexsort(columns)
    repeats = np.zeros(len(order), bool)
    repeats[order[1:]] = (columns[:, order[1:]] == columns[:, order[:-1]]).all(0)
    return repeats


def _turn_upright(xyxy: NDArray[np.float64], header: Header) -> NDArray[np.float64]:
    """Move boxes from the stored pixels of a sideways image to its upright ones."""
    width, height = header.size
    top, left, bottom, right = xyxy.T
    if header.orientation in (6, 7):
        left, right = width - right, width - left
    if header.orientation in (7, 8):
        top, bottom = height - bottom, height - top
    return np.stack([left, top, right, bottom], 1)
