"""VisDrone: a text file an image, with a row an object, in pixels."""

from itertools import islice

from mcg.data.formats.base import IGNORED, Box, Found, Labels, PairedSplit
from mcg.data.formats.layout import Part, Tree, is_inside, labelled
from mcg.data.formats.text import read_rows
from mcg.data.problems import Problem, Problems
from mcg.data.sample import Classes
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
        boxes = []
        for place, row in read_rows(self.root / source):
            if len(row) not in (6, 8):  # the last two columns are not used
                raise UserError(
                    f"{place}: {len(row)} values, where VisDrone has 8: "
                    "left,top,width,height,score,category,truncation,occlusion."
                )
            left, top, width, height, score, category = row[:6]
            xyxy = (left, top, left + width, top + height)
            if category == _IGNORED_REGION:
                boxes.append(Box(place, xyxy, IGNORED))
            elif category == _OTHERS:
                problems.add(Problem.OTHERS_BOX, place)
            elif category in CLASSES.ids:
                boxes.append(Box(place, xyxy, int(category) - 1, crowd=score == 0))
            else:
                raise UserError(f"{place}: category {category:g}, where VisDrone has 0 to 11.")
        return Labels(boxes)


def find(tree: Tree) -> Found | None:
    # A copy converted for YOLO keeps annotations/ beside labels/, and only it has ignored regions.
    for folder in ("annotations", "labels"):
        parts = tree.parts(".txt", [folder])
        if any(_is_visdrone(part) for part in parts.values() if part.labels):
            splits = {name: VisDroneSplit(name, part) for name, part in labelled(parts).items()}
            return Found("visdrone", CLASSES, splits)
    return None


def _is_visdrone(part: Part) -> bool:
    """Tell it from YOLO by a vote of first rows: six or more values, and sizes in pixels."""
    votes = 0
    for file in part.labels[:20]:
        try:
            for _, row in islice(read_rows(part.root / file), 1):
                votes += 1 if len(row) >= 6 and max(row[2:4]) > 1 else -1
        except UserError:
            continue  # reported when its split is read
    return votes > 0 or (votes == 0 and is_inside(part.labels[0], ["annotations"]) and part.paired)
