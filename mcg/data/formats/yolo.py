"""YOLO: a text file an image, with rows of class, centre and size as fractions of the image."""

from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats import yolo_config
from mcg.data.formats.base import Entry, FoundDataset, Labels, PairedSplit, Vocabulary, repeats
from mcg.data.formats.layout import Part, Tree, labelled
from mcg.data.formats.table import NumberRows, first_true
from mcg.data.formats.yolo_config import Config
from mcg.data.problems import Problems
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.runtime.limits import MAX_CLASSES

_ROUNDING = 1e-6  # of an edge, when centre and size are written with the usual six decimals
_LARGEST_FRACTION = 2  # above 1 for boxes that overhang; beyond this they can only be pixels
_MOST_TRIANGLES = 10  # rows, in a data set that has no other shape
_SAMPLED_FILES = 50  # files of a split that show what its rows are like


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
                f"{self.config.file} names, counted from 0. Add it there, or fix the row."
            )
        return labels

    @cached_property
    def tracked(self) -> bool:
        """Whether rows end in a confidence and a track id. One row alone may be a polygon."""
        widths = np.concatenate([table.widths for table in self._sampled])
        ids = np.concatenate([_last_two(table).max(1) for table in self._sampled])
        all_ids = ((widths > 5) & (widths % 2 == 1) & (ids >= 1) & (ids % 1 == 0)).all()
        return bool(all_ids and (ids.max() > 1 or (widths == 7).all()))

    @cached_property
    def boxes_only(self) -> bool:
        """Whether every row is a box, and then values that would also pass for a polygon's."""
        widths = {int(width) for table in self._sampled for width in np.unique(table.widths)}
        if len(widths) != 1 or (width := widths.pop()) < 7 or width % 2 == 0:
            return False
        rows = np.vstack([table.first(width) for table in self._sampled])
        whole, sized = (rows % 1 == 0).all(0), (rows[:, 3:5] > 0).all()
        # Flags and ids are whole in every row, and a polygon's points are not.
        if sized and not whole[1:3].all() and (whole[5:].any() if width == 7 else whole[5:].all()):
            return True
        if width == 7 and len(rows) >= _MOST_TRIANGLES:
            raise UserError(
                f"{self._sampled[0].place(0)}: every row has 7 values, which are hardly all "
                "triangles. Remove the two after the box, or give kpt_shape if they are a point."
            )
        return False

    @cached_property
    def _sampled(self) -> list[NumberRows]:
        files = [part.root / file for part in self.parts for file in part.labels[:_SAMPLED_FILES]]
        tables = []
        for file in files:
            with suppress(UserError):  # told when it is read for its own sake
                tables.append(NumberRows(file))
        return [table for table in tables if len(table.widths)]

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
        xyxy = _pixels(_corners(table, _shape_widths(table, self.vocabulary)), np.array(size * 2))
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
    unfound = {name: Part(file.parent) for name in config.unfound}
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


def _last_two(table: NumberRows) -> NDArray[np.float64]:
    return table.values.take((table.starts + table.widths)[:, None] - [2, 1], mode="clip")


def _shape_widths(table: NumberRows, vocabulary: _Vocabulary) -> NDArray[np.int64]:
    """How many of each row's values are its class and its box or polygon.

    Key points, a confidence and a track id may follow them.
    """
    widths = table.widths
    if vocabulary.config.pose or (widths <= 5).all() or _has_key_points(table):
        return widths.clip(max=5)
    if vocabulary.boxes_only:
        return widths.clip(max=5)
    (before, last), odd = _last_two(table).T, widths % 2 == 1
    most = np.maximum(before, last)
    both = odd & (widths > 5) & (most >= 1) & (most % 1 == 0) & (np.minimum(before, last) <= 1)
    if (both & (most == 1)).any() and not (both & (most > 1)).any() and not vocabulary.tracked:
        both[:] = False  # a polygon that ends on the image's edge
    # Among polygons, one row with a value too many has more likely lost one.
    one = ~odd & ((widths == 6) | ((widths > 8) & (~odd).all()))
    ids = one & (last > 1)
    repeated = np.zeros(len(widths), bool)
    repeated[ids] = repeats(np.array([table.values[table.starts[ids]], last[ids]]))
    known = ((last >= 0) & (last <= 1)) | ((last % 1 == 0) & (last >= -1))  # -1 is no track
    if (row := first_true(repeated | (one & ~known))) is not None:
        raise UserError(
            f"{table.place(row)}: its last value, {last[row]:g}, is neither a confidence nor the "
            "id of one track. If it is an angle, write the box as its four corners."
        )
    return widths - one - 2 * both


def _has_key_points(table: NumberRows) -> bool:
    """Whether each box is followed by points of x, y and a visibility of 0, 1 or 2."""
    width = int(table.widths[0])
    if width < 8 or (width - 5) % 3 or (table.widths != width).any():
        return False
    return bool(np.isin(table.first(width)[:, 7::3], (0, 1, 2)).all())


def _corners(table: NumberRows, widths: NDArray[np.int64]) -> NDArray[np.float64]:
    """(N, 4) as fractions, from the first `widths` values of the rows."""
    if (row := first_true((widths < 5) | (widths % 2 == 0))) is not None:
        raise UserError(
            f"{table.place(row)}: {table.widths[row]} values, where YOLO has 5 (class, centre x, "
            "centre y, width, height) or a class and a polygon's points."
        )
    boxes = table.first(5)[:, 1:]
    largest = np.abs(boxes).max(1)
    centres, halves = boxes[:, :2], boxes[:, 2:] / 2
    corners = np.hstack([centres - halves, centres + halves])
    if (polygons := widths > 5).any():
        column = np.arange(len(table.values)) - table.starts.repeat(table.widths)
        points = table.values[(column > 0) & (column < widths.repeat(table.widths))].reshape(-1, 2)
        starts = (widths // 2).cumsum() - widths // 2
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
