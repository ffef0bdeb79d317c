"""YOLO: a text file an image, with rows of class, centre and size as fractions of the image."""

from collections.abc import Iterator
from pathlib import Path

from mcg.data.formats import yolo_config
from mcg.data.formats.base import Box, Entry, Found, Labels, PairedSplit, Vocabulary
from mcg.data.formats.layout import Part, Tree, labelled
from mcg.data.formats.text import read_rows, whole_number
from mcg.data.formats.yolo_config import Config
from mcg.data.limits import MAX_CLASSES
from mcg.data.problems import Problems
from mcg.data.sample import Classes
from mcg.errors import UserError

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
            highest = max((key for file in files for _, key, _ in _rows(file)), default=-1)
            names = {key: str(key) for key in range(highest + 1)}
        return Classes(tuple(names.values()), tuple(names))

    def label(self, key: int, place: str) -> int:
        if key not in self.classes.ids:
            raise UserError(
                f"{place}: class {key} is not among the {len(self.classes)} that "
                f"{self.config.file} names, counted from 0. Add it there, or mend the row."
            )
        return self.classes.ids.index(key)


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
        boxes = []
        for place, key, values in _rows(self.root / source) if source else ():
            fractions = _corners(values[:4] if self.vocabulary.config.pose else values, place)
            left, top, right, bottom = map(_pixels, fractions, size * 2)
            boxes.append(Box(place, (left, top, right, bottom), self.vocabulary.label(key, place)))
        return Labels(boxes)


def find_configured(tree: Tree) -> Found | None:
    """A data set whose YAML file lists its splits."""
    file = yolo_config.find_yaml(tree)
    return find_file(file) if file else None


def find_file(file: Path) -> Found | None:
    config = yolo_config.read_yaml(file)
    parts = config.locate_splits()
    if not any(part.labels for part in parts.values()):
        return None
    unfound = {name: Part(file.parent, [], []) for name in config.unfound}
    return _found(config, labelled(parts) | unfound)


def find(tree: Tree) -> Found | None:
    """A data set whose folders are its splits."""
    parts = tree.parts(".txt")
    if not any(part.labels for part in parts.values()):
        return None
    return _found(yolo_config.find_names(tree), labelled(parts))


def _found(config: Config, parts: dict[str, Part]) -> Found:
    vocabulary = _Vocabulary(config, list(parts.values()))
    splits = {name: YoloSplit(name, part, vocabulary) for name, part in parts.items()}
    return Found("yolo", vocabulary, splits)


def _rows(file: Path) -> Iterator[tuple[str, int, list[float]]]:
    for place, (first, *values) in read_rows(file):
        key = whole_number(first, place)
        if not 0 <= key < MAX_CLASSES:
            raise UserError(f"{place}: class {key} is not from 0 to {MAX_CLASSES - 1:,}.")
        yield place, key, values


def _corners(values: list[float], place: str) -> tuple[float, float, float, float]:
    if len(values) < 4 or len(values) % 2:
        raise UserError(
            f"{place}: {len(values) + 1} values, where YOLO has 5 (class, centre x, centre y, "
            "width, height) or a class and a polygon's points."
        )
    if (largest := max(map(abs, values))) > _LARGEST_FRACTION:
        raise UserError(
            f"{place}: {largest:g} is not a fraction. Divide by the image's width and height."
        )
    if len(values) == 4:
        x, y, width, height = values
        return x - width / 2, y - height / 2, x + width / 2, y + height / 2
    return min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])


def _pixels(fraction: float, side: int) -> float:
    """Give back the whole pixel that was rounded away, or a 32×32 box would score as small."""
    exact = fraction * side
    return float(round(exact)) if abs(exact - round(exact)) <= _ROUNDING * side else exact
