"""VisDrone: a text file an image, with a row an object, in pixels."""

from collections.abc import Callable, Collection

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.base import OTHERS, FoundDataset, Labels, PairedSplit
from mcg.data.formats.layout import Part, Tree, labelled
from mcg.data.formats.pairing import is_inside
from mcg.data.formats.table import NumberRows, first_true
from mcg.data.problems import Problem, Problems
from mcg.detections.class_map import IGNORED
from mcg.detections.classes import Classes, name_key
from mcg.errors import UserError
from mcg.geometry.boxes import xywh_to_xyxy

CLASSES = Classes(
    names=(
        "pedestrian",
        "people",
        "bicycle",
        "car",
        "van",
        "truck",
        "tricycle",
        "awning-tricycle",
        "bus",
        "motor",
    ),
    ids=tuple(range(1, 11)),
)
_IGNORED_REGION, _OTHERS = 0, 11
_LABELS = np.array([IGNORED, *range(10), OTHERS])  # by category
_UNSCORED = dict.fromkeys(["ignoredregions", "ignoredregion", "ignored", "ignore"], 0)
_UNSCORED |= {"others": 11, "other": 11}


class VisDroneSplit(PairedSplit):
    def read_labels(self, source: str, size: tuple[int, int], problems: Problems) -> Labels:
        table = NumberRows(self.root / source)
        if (row := first_true((table.widths != 8) & (table.widths != 6))) is not None:
            raise UserError(
                f"{table.place(row)}: {table.widths[row]} values, where VisDrone has 8: "
                "left,top,width,height,score,category,truncation,occlusion."
            )
        return labels_of(table.first(6), table.place, problems)


def labels_of(rows: NDArray[np.float64], place: Callable[[int], str], problems: Problems) -> Labels:
    """From rows of left, top, width, height, score and category."""
    score, category = rows[:, 4], rows[:, 5]
    unknown = category != category.round().clip(_IGNORED_REGION, _OTHERS)
    if (row := first_true(unknown)) is not None:
        raise UserError(f"{place(row)}: category {category[row]:g}, where VisDrone has 0 to 11.")
    problems.add_rows(Problem.OTHERS_BOX, category == _OTHERS, place)
    labels = _LABELS[category.astype(np.int64)]
    return Labels(xywh_to_xyxy(rows[:, :4]), labels, place, crowd=score == 0, visdrone=True)


def unscored_among(names: Collection[str]) -> dict[str, int]:
    """The names that stand for categories 0 and 11, if these are VisDrone's converted classes."""
    found = {name: _UNSCORED[key] for name in names if (key := name_key(name)) in _UNSCORED}
    whole = set(map(name_key, CLASSES.names)) <= set(map(name_key, names))
    return found if whole or len(set(found.values())) == 2 else {}


def find(tree: Tree) -> FoundDataset | None:
    # A copy converted for YOLO keeps annotations/ beside labels/, and only it has ignored regions.
    for folder in ("annotations", "labels"):
        parts = tree.parts(".txt", [folder])
        if any(_is_visdrone(part) for part in parts.values() if part.labels):
            splits = {name: VisDroneSplit(name, part) for name, part in labelled(parts).items()}
            return FoundDataset("visdrone", CLASSES, splits)
    return None


def _is_visdrone(part: Part) -> bool:
    """Tell it from YOLO by a vote of first rows: six or more values, and sizes in pixels."""
    votes = 0
    for file in part.labels[:20]:
        try:
            table = NumberRows(part.root / file)
        except UserError:
            continue  # reported when its split is read
        if len(table.widths):
            votes += 1 if table.widths[0] >= 6 and max(table.values[2:4]) > 1 else -1
    in_place = bool(part.pairs) and is_inside(part.labels[0], ["annotations"])
    return votes > 0 or (votes == 0 and in_place)
