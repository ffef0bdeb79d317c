"""What all readers share: pairing images with labels, and checking boxes against the image."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.layout import Part, names_of
from mcg.data.formats.pairing import labels_by_image
from mcg.data.formats.text import check_object_count, number
from mcg.data.problems import Problem, Problems
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.detections.class_map import IGNORED
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.geometry.boxes import around_rotated
from mcg.images.decode import SIDEWAYS, Header, read_header
from mcg.images.pixel_rule import PixelRule

OTHERS = -3  # the label of VisDrone's category 11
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
    hint: str = ""  # what else its folder holds, for when this reading of it fails
    pixel_rule: PixelRule | None = None  # where shards have stored one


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
    flagged: NDArray[np.bool_] | None = None  # (N,) marked as not to be counted
    degrees: NDArray[np.float64] | None = None  # (N,) each box's rotation about its centre
    visdrone: bool = False  # whether its regions count as they do in VisDrone's published scores


class Entry(NamedTuple):
    name: str
    image: str  # from the split's root
    source: Any  # whatever the reader needs to find the labels


class RawSplit(Split):
    """A split of loose files. It holds their names only, and reads a sample on demand."""

    root: Path
    hint = ""  # as in `FoundDataset`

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
        with hinting(self.hint):
            if entries := self.list_entries(problems):
                return entries, problems
            found = "\n".join(problems.lines(self.name))
            raise UserError(f"{self.root}: split {self.name} has no image with labels.\n{found}")

    @property
    def entries(self) -> list[Entry]:
        return self._listing[0]

    def __len__(self) -> int:
        return len(self.entries)

    def file_sizes(self) -> set[int]:
        files = (self.root / entry.image for entry in self.entries)
        return {file.stat().st_size if file.exists() else 0 for file in files}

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
    if len(xyxy) and np.abs(xyxy).max() < 1 + _OVERHANG and (xyxy % 1).any():
        raise UserError(
            f"{found.box_place(0)}: this image's boxes all lie in its first pixel, so they seem "
            "to be fractions. Multiply them by the image's width and height."
        )
    if found.degrees is not None and found.degrees.any():
        problems.add_rows(Problem.ROTATED_BOX, found.degrees != 0, found.box_place)
        xyxy = around_rotated(xyxy, found.degrees)
    if found.flagged is not None and found.flagged.any():
        problems.add_rows(Problem.FLAGGED_BOX, found.flagged, found.box_place)
        labels = np.where(found.flagged, IGNORED, labels)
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

    objects, ignored = labels >= 0, labels == IGNORED
    crowd = objects & (False if found.crowd is None else found.crowd)
    kept = _check(found, xyxy, objects & ~crowd, header.size, problems)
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
        always_ignored=not found.visdrone and bool((ignored | crowd).any()),
        others_xyxy=xyxy[labels == OTHERS],
    )


class PairedSplit(RawSplit):
    """A split with one label file an image."""

    keeps_background = False  # whether an image with no label file is one with no objects

    def __init__(self, name: str, part: Part) -> None:
        self.name, self.part, self.root = name, part, part.root

    def list_entries(self, problems: Problems) -> list[Entry]:
        labels, entries = labels_by_image(self.part.pairs, self.root), []
        names = names_of(self.part.images, self.root)
        for name, image in zip(names, self.part.images, strict=True):
            label = labels.get(image)
            if label or self.keeps_background:
                entries.append(Entry(name, image, label))
            if not label:
                kept = self.keeps_background
                kind = Problem.BACKGROUND_IMAGE if kept else Problem.UNLABELLED_IMAGE
                problems.add(kind, str(self.root / image))
        for label in self.part.labels:
            if label not in self.part.pairs:
                problems.add(Problem.MISSING_IMAGE, str(self.root / label))
        for place in self.part.missing:
            problems.add(Problem.MISSING_IMAGE, place)
        return entries if labels else []


@contextmanager
def hinting(hint: str) -> Iterator[None]:
    try:
        yield
    except UserError as error:
        raise UserError(str(error).removesuffix(hint).rstrip() + hint) from None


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
        Problem.DUPLICATE_BOX: kept & repeats(np.array([*xyxy.T, found.labels, objects])),
    }.items():
        problems.add_rows(kind, rows, found.box_place)
    return kept


def repeats(columns: NDArray[np.float64]) -> NDArray[np.bool_]:
    """Which rows equal an earlier one. `np.unique` takes several times as long."""
    order = np.lexsort(columns)
    repeated = np.zeros(len(order), bool)
    repeated[order[1:]] = (columns[:, order[1:]] == columns[:, order[:-1]]).all(0)
    return repeated


def _turn_upright(xyxy: NDArray[np.float64], header: Header) -> NDArray[np.float64]:
    """Move boxes from the stored pixels of a sideways image to its upright ones."""
    width, height = header.size
    top, left, bottom, right = xyxy.T
    if header.orientation in (6, 7):
        left, right = width - right, width - left
    if header.orientation in (7, 8):
        top, bottom = height - bottom, height - top
    return np.stack([left, top, right, bottom], 1)
