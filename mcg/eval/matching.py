"""Greedy matching of detections to objects, for a whole split at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcg.eval.tables import Flags, Floats, Found, Ints, Objects
from mcg.geometry.boxes import xywh_to_xyxy

IOU_THRESHOLDS = np.linspace(0.5, 0.95, 10)
_BLOCK = 1 << 18  # overlaps computed at once; bounds the memory that a crowded image takes


@dataclass(frozen=True)
class Pairs:
    """Detections and objects that overlap enough to match, in the order that they are tried."""

    found: Ints  # (P,) rows of `Found`, ascending
    objects: Ints  # (P,) rows of `Objects`
    iou: Floats  # (P,)

    def __getitem__(self, keep: NDArray[Any]) -> "Pairs":
        return Pairs(self.found[keep], self.objects[keep], self.iou[keep])

    def of_one_class(self, found: Found, objects: Objects) -> "Pairs":
        return self[found.labels[self.found] == objects.labels[self.objects]]

    def trying_last(self, objects: Flags) -> "Pairs":
        """A detection takes one of these objects only if no other is left for it."""
        return self[np.argsort(2 * self.found + objects[self.objects], kind="stable")]


def overlapping(found: Found, objects: Objects) -> Pairs:
    """Pairs of any classes. A detection prefers the highest IoU, and the later object on a tie."""
    parts = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))]
    for image in np.unique(objects.images):
        rows, columns = found.rows_of(image), objects.rows_of(image)
        step = 1 + _BLOCK // (columns.stop - columns.start)
        for start in range(rows.start, rows.stop, step):
            block = found.xywh[start : min(start + step, rows.stop)]
            row, column, iou = _overlaps(block, objects.xywh[columns], objects.crowd[columns])
            parts.append((row + start, column + columns.start, iou))
    pairs = Pairs(*map(np.concatenate, zip(*parts, strict=True)))
    return pairs[np.lexsort((-pairs.objects, -pairs.iou, pairs.found))]


def _overlaps(found_xywh: Floats, objects_xywh: Floats, crowd: Flags) -> tuple[Ints, Ints, Floats]:
    """The pairs that could match, and their IoU. For a crowd, the union is the detection."""
    # Few small boxes touch, and comparing their edges costs far less than an IoU.
    left, top, right, bottom = xywh_to_xyxy(found_xywh).T[:, :, None]
    edges = np.ascontiguousarray(xywh_to_xyxy(objects_xywh).T)
    touch = (left < edges[2]) & (top < edges[3]) & (right > edges[0]) & (bottom > edges[1])
    row, column = np.divmod(np.flatnonzero(touch), len(crowd))

    (x, y, w, h), (ox, oy, ow, oh) = found_xywh[row].T, objects_xywh[column].T
    shared = (np.minimum(x + w, ox + ow) - np.maximum(x, ox)).clip(min=0)
    shared *= (np.minimum(y + h, oy + oh) - np.maximum(y, oy)).clip(min=0)
    union = np.where(crowd[column], w * h, w * h + ow * oh - shared)
    iou = np.divide(shared, union, out=shared, where=shared > 0)
    enough = iou >= IOU_THRESHOLDS[0]
    return row[enough], column[enough], iou[enough]


def match(pairs: Pairs, found: Found, objects: Objects, threshold: float) -> Ints:
    """The object that each detection takes, or -1, when detections choose in order of score.

    A pair that comes first both for its detection and for its object is one that the plain loop
    would take too. Each round takes all of those, and a few rounds settle a whole split.
    """
    taken = np.full(len(found), -1)
    free = np.ones(len(objects), bool)
    enough = pairs.iou >= threshold
    rows, columns = pairs.found[enough], pairs.objects[enough]
    while len(rows):
        first_suitor = np.full(len(objects), len(found))
        np.minimum.at(first_suitor, columns, rows)
        first_choice = np.diff(rows, prepend=-1) > 0
        settled = first_choice & ((first_suitor[columns] == rows) | objects.crowd[columns])
        taken[rows[settled]] = columns[settled]
        free[columns[settled]] = objects.crowd[columns[settled]]
        still_open = (taken[rows] < 0) & free[columns]
        rows, columns = rows[still_open], columns[still_open]
    return taken


def took(taken: Ints, objects: Flags) -> Flags:
    """Which detections took one of the flagged objects."""
    return np.append(objects, False)[taken]
