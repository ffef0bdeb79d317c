"""VisDrone: a text file an image, with a row an object, in pixels."""

from itertools import islice

import numpy as np

from mcg.data.formats.base import IGNORED, FoundDataset, Labels, PairedSplit
from mcg.data.formats.layout import Part, Tree, is_inside, labelled
from mcg.data.formats.table import NumberRows, first_true, read_rows
from mcg.data.problems import Problem, Problems
from mcg.detections.classes import Classes
from mcg.errors import UserError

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


class VisDroneSplit(PairedSplit):
    def read_labels(self, source: str, size: tuple[int, int], problems: Problems) -> Labels:
        table = NumberRows(self.root / source)
        if (row := first_true((table.widths != 8) & (table.widths != 6))) is not None:
            raise UserError(
                f"{table.place(row)}: {table.widths[row]} values, where VisDrone has 8: "
                "left,top,width,height,score,category,truncation,occlusion."
            )
        left, top, width, height, score, category = table.first(6).T  # the rest is not used
        unknown = category != category.round().clip(_IGNORED_REGION, _OTHERS)
        if (row := first_true(unknown)) is not None:
            raise UserError(
                f"{table.place(row)}: category {category[row]:g}, where VisDrone has 0 to 11."
            )
        problems.add_rows(Problem.OTHERS_BOX, category == _OTHERS, table.place)
        rows, ignored = np.flatnonzero(category != _OTHERS), category == _IGNORED_REGION
        return Labels(
            np.column_stack([left, top, left + width, top + height])[rows],
            np.where(ignored, IGNORED, category - 1).astype(np.int64)[rows],
            lambda box: table.place(rows[box]),
            crowd=(~ignored & (score == 0))[rows],
        )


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
            for row in islice(read_rows(part.root / file), 1):
                votes += 1 if len(row) >= 6 and max(row[2:4]) > 1 else -1
        except UserError:
            continue  # reported when its split is read
    return votes > 0 or (votes == 0 and is_inside(part.labels[0], ["annotations"]) and part.paired)
