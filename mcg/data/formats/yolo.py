"""YOLO: a text file an image, with rows of class, centre and size as fractions of the image."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats import yolo_config
from mcg.data.formats.base import Entry, FoundDataset, Labels, PairedSplit, Vocabulary
from mcg.data.formats.layout import Part, Tree, labelled
from mcg.data.formats.table import NumberRows, first_true
from mcg.data.formats.yolo_config import Config
from mcg.data.problems import Problems
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.runtime.limits import MAX_CLASSES

_ROUNDING = 1e-6  # of an edge, when centre and size are written with the usual six decimals
_LARGEST_FRACTION = 2  # above 1 for boxes that overhang; beyond this they can only be pixels


class _Vocabulary(Vocabulary):
    """The classes that a file names or, without one, the numbers up to the highest in use."""

    def __init__(self, config: Config, parts: list[Part]) -> None:
        self.config, self.parts = config, parts

    def collect(self) -> Classes:
        names = self.config.names
        if not names:
            files = (part.root / file for part in self.parts for file in part.labels)
            highest = max((_keys(NumberRows(file)).max(initial=-1) for file in files), default=-1)
            names = {key: str(key) for key in range(highest + 1)}
        return Classes(tuple(names.values()), tuple(names))

    def labels(self, table: NumberRows) -> NDArray[np.int64]:
        keys = _keys(table).tolist()
        labels = np.array([self._positions.get(key, -1) for key in keys], np.int64)
        if (row := first_true(labels < 0)) is not None:
            raise UserError(
                f"{table.place(row)}: class {keys[row]} is not among the {len(self.classes)} that "
                f"{self.config.file} names, counted from 0. Add it there, or mend the row."
            )
        return labels

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {key: label for label, key in enumerate(self.classes.ids)}


class YoloSplit(PairedSplit):
    keeps_background = True

    def __init__(self, name: str, part: Part, vocabulary: _Vocabulary) -> None:
        super().__init__(name, part)
        self.vocabulary = vocabulary

    def list_entries(self, problems: Problems) -> list[Entry]:
        if complaint := self.vocabulary.config.unfound.get(self.name):
            raise UserError(complaint)
        return super().list_entries(problems)

    def read_labels(self, source: str | None, size: tuple[int, int], problems: Problems) -> Labels:
        if source is None:
            return Labels(np.zeros((0, 4)), np.zeros(0, np.int64), str)
        table = NumberRows(self.root / source)
        labels = self.vocabulary.labels(table)
        xyxy = _pixels(_corners(table, self.vocabulary.config.pose), np.array(size * 2))
        return Labels(xyxy, labels, table.place)


def find_configured(tree: Tree) -> FoundDataset | None:
    """A data set whose YAML file lists its splits."""
    file = yolo_config.find_yaml(tree)
    return find_file(file) if file else None


def find_file(file: Path) -> FoundDataset | None:
    config = yolo_config.read_yaml(file)
    parts = config.locate_splits()
    if not any(part.labels for part in parts.values()):
        return None
    unfound = {name: Part(file.parent, [], []) for name in config.unfound}
    return _found(config, labelled(parts) | unfound)


def find(tree: Tree) -> FoundDataset | None:
    """A data set whose folders are its splits."""
    parts = tree.parts(".txt")
    if not any(part.labels for part in parts.values()):
        return None
    return _found(yolo_config.find_names(tree), labelled(parts))


def _found(config: Config, parts: dict[str, Part]) -> FoundDataset:
    vocabulary = _Vocabulary(config, list(parts.values()))
    splits = {name: YoloSplit(name, part, vocabulary) for name, part in parts.items()}
    return FoundDataset("yolo", vocabulary, splits)


def _keys(table: NumberRows) -> NDArray[np.int64]:
    keys = table.values[table.starts]
    if (row := first_true(keys != keys.round().clip(0, MAX_CLASSES - 1))) is not None:
        raise UserError(
            f"{table.place(row)}: class {keys[row]:g} is not a whole number from 0 to "
            f"{MAX_CLASSES - 1:,}."
        )
    return keys.astype(np.int64)


def _corners(table: NumberRows, pose: bool) -> NDArray[np.float64]:
    """(N, 4) as fractions. With `pose`, what follows a box is key points, and is passed over."""
    widths = table.widths.clip(max=5) if pose else table.widths
    if (row := first_true((widths < 5) | (widths % 2 == 0))) is not None:
        raise UserError(
            f"{table.place(row)}: {widths[row]} values, where YOLO has 5 (class, centre x, "
            "centre y, width, height) or a class and a polygon's points."
        )
    boxes = table.first(5)[:, 1:]
    largest = np.abs(boxes).max(1)
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves])
    if (polygons := widths > 5).any():
        points = np.delete(table.values, table.starts).reshape(-1, 2)
        starts = (table.starts - np.arange(len(widths))) // 2
        bounds = np.hstack([edge.reduceat(points, starts) for edge in (np.minimum, np.maximum)])
        corners[polygons], largest[polygons] = bounds[polygons], np.abs(bounds[polygons]).max(1)
    if (row := first_true(largest > _LARGEST_FRACTION)) is not None:
        raise UserError(
            f"{table.place(row)}: {largest[row]:g} is not a fraction. Divide by the image's width "
            "and height."
        )
    return corners


def _pixels(fractions: NDArray[np.float64], sides: NDArray[np.int64]) -> NDArray[np.float64]:
    """Give back the whole pixel that was rounded away, or a 32×32 box would score as small."""
    exact = fractions * sides
    whole = exact.round().astype(np.int64)
    return np.where(np.abs(exact - whole) <= _ROUNDING * sides, whole, exact)
