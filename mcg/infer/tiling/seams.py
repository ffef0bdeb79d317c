"""Joins what overlapping tiles and a pass over the whole frame found.

Two boxes from different views are one object if they agree in the area that both views show. Boxes
of one view are never joined, since objects do overlap; only its near copies are dropped.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.detections import Detections
from mcg.infer.duplicates import distinct
from mcg.infer.tiling.tiles import OVERLAP

EDGE = 0.02  # a box within this fraction of a tile's side from a seam may be cut by it
SAME = 0.5  # the IoU from which two boxes agree
WITHIN_VIEW = 0.7  # the IoU above which two boxes of one view and class are copies
TRUSTED = 0.5  # a box with less than this fraction of its object's best score does not shape it
_AT_ONCE = 2**19  # about the pairs, of views or of boxes, that are compared in one step

Floats = NDArray[np.floating]
Ints = NDArray[np.int64]


class Seen(NamedTuple):
    """What one view found, in the frame's pixels."""

    window: Floats  # xyxy
    found: Detections

    def uncut(self, frame: Floats) -> Detections:
        """Without the boxes that end at a seam."""
        return self.found[~_cut(self, frame).any(1)]

    def clipped(self) -> "Seen":
        """Without what lies outside the window."""
        xyxy = self.found.xyxy
        inside = ((xyxy[:, :2] <= self.window[2:]) & (xyxy[:, 2:] >= self.window[:2])).all(1)
        return Seen(self.window, replace(self.found, xyxy=_within(xyxy, self.window))[inside])


def merge(tiles: Sequence[Seen], whole: Seen) -> Detections:
    """Each object once, best first."""
    # An object that fits in the overlap is whole in some tile, which sees it better.
    overlap = OVERLAP * _sides(tiles[0].window)
    large = whole.found[(_sides(whole.found.xyxy) > overlap).any(1)]
    views = [Seen(whole.window, large[~_held(large, tiles, whole.window)])]
    for tile in tiles:
        sliver = _cut(tile, whole.window) & (_sides(tile.found.xyxy) < 0.75 * overlap)
        views.append(Seen(tile.window, tile.found[~sliver.any(1)]))
    views = [Seen(window, distinct(found, WITHIN_VIEW)) for window, found in views]
    xyxy, scores, labels = _columns(views)
    cut = np.concatenate([_cut(view, whole.window).any(1) for view in views])
    coarse = np.arange(len(scores)) < len(views[0].found)

    objects = _objects(views)
    best = np.zeros_like(scores)
    np.maximum.at(best, objects, scores)
    doubted = scores < TRUSTED * best[objects]
    # An object takes the box of a tile that holds it whole, or else the whole frame's...
    order = np.lexsort((-scores, coarse, cut, doubted, objects))
    names, first = np.unique(objects[order], return_index=True)
    leaders = order[first]
    # ...or else the bounds of its pieces.
    bounds = np.tile(np.array([np.inf, np.inf, -np.inf, -np.inf], xyxy.dtype), (len(scores), 1))
    np.minimum.at(bounds[:, :2], objects[~doubted], xyxy[~doubted, :2])
    np.maximum.at(bounds[:, 2:], objects[~doubted], xyxy[~doubted, 2:])
    boxes = np.where(cut[leaders, None], bounds[names], xyxy[leaders])
    merged = Detections(boxes, best[names], labels[leaders], whole.found.classes)
    return merged[np.argsort(-merged.scores, kind="stable")]


def _held(found: Detections, tiles: Sequence[Seen], frame: Floats) -> NDArray[np.bool_]:
    """Whether some tile shows each box whole, clear of its seams."""
    held = np.zeros(len(found), bool)
    for window, _ in tiles if len(found) else ():
        inside = (_within(found.xyxy, window) == found.xyxy).all(1)
        held |= inside & ~_cut(Seen(window, found), frame).any(1)
    return held


def _objects(views: Sequence[Seen]) -> NDArray[np.int64]:
    """A number for each box's object. The strongest links are made first."""
    homes = [number for number, view in enumerate(views) for _ in range(len(view.found))]
    objects = list(range(len(homes)))
    members = [{home: box} for box, home in enumerate(homes)]  # of each object, by view
    for _, first, second in sorted(_links(views), reverse=True):
        ours, theirs = members[objects[first]], members[objects[second]]
        if ours.keys().isdisjoint(theirs):
            ours.update(theirs)
            for box in theirs.values():
                objects[box] = objects[first]
    return np.array(objects, np.int64)


def _links(views: Sequence[Seen]) -> Iterator[tuple[float, int, int]]:
    """The strength and the two numbers of each pair of boxes that agree."""
    xyxy, scores, labels = _columns(views)
    counts = np.array([len(view.found) for view in views])
    windows = np.array([view.window for view in views])
    starts, (left, top, right, bottom) = counts.cumsum() - counts, windows.T
    # A map has thousands of views with a few boxes each, so many are taken at once.
    step = max(1, _AT_ONCE // (len(views) + int(counts.max()) ** 2))
    for first in range(0, len(views), step):
        these = slice(first, first + step), None
        meet = (left[these] < right) & (right[these] > left)
        meet &= (top[these] < bottom) & (bottom[these] > top)
        later, earlier = np.nonzero(np.tril(meet, first - 1))
        shared = _within(windows[earlier], windows[later + first])
        sides = []
        for view in later + first, earlier:  # their boxes' parts in each shared area
            area, boxes = _ranges(starts[view], counts[view])
            parts = _within(xyxy[boxes], shared[area])
            there = _areas(parts) > 0
            sides.append((area[there], boxes[there], parts[there]))
        (area, ours, a), (their_area, theirs, b) = sides
        sizes = np.bincount(their_area, minlength=len(shared))
        rows, columns = _ranges((sizes.cumsum() - sizes)[area], sizes[area])
        for low, high in (0, 2), (1, 3):  # few boxes touch, and edges are cheap to compare
            touch = a[:, low].take(rows) < b[:, high].take(columns)
            kept = np.flatnonzero(touch & (a[:, high].take(rows) > b[:, low].take(columns)))
            rows, columns = rows[kept], columns[kept]
        a, b, ours, theirs = a[rows], b[columns], ours[rows], theirs[columns]
        both = _areas(_within(a, b))
        iou = both / (_areas(a) + _areas(b) - both)
        # Views may disagree on a class, above all where one sees only a piece.
        kinship = np.where(labels[ours] == labels[theirs], 1, 0.5)
        links = iou * scores[ours] * scores[theirs] * kinship, ours, theirs
        yield from zip(*(column[iou >= SAME].tolist() for column in links), strict=True)


def _ranges(starts: Ints, lengths: Ints) -> tuple[Ints, Ints]:
    """All the ranges end to end: which one each value is from, and the values."""
    owners = np.arange(len(starts)).repeat(lengths)
    return owners, np.arange(len(owners)) + (starts - lengths.cumsum() + lengths)[owners]


def _columns(views: Sequence[Seen]) -> tuple[Floats, Floats, Ints]:
    xyxy, scores, labels = (
        np.concatenate([getattr(view.found, field) for view in views])
        for field in ("xyxy", "scores", "labels")
    )
    return xyxy, scores, labels


def _cut(view: Seen, frame: Floats) -> NDArray[np.bool_]:
    """(N, 2): whether each box ends at a seam, along x and along y."""
    seams = np.concatenate([view.window[:2] > frame[:2], view.window[2:] < frame[2:]])
    near = abs(view.found.xyxy - view.window) < EDGE * np.tile(_sides(view.window), 2)
    ends = near & seams
    return ends[:, :2] | ends[:, 2:]


def _within(xyxy: Floats, window: Floats) -> Floats:
    low, high = window[..., [0, 1, 0, 1]], window[..., [2, 3, 2, 3]]
    return np.minimum(np.maximum(xyxy, low), high)


def _sides(xyxy: Floats) -> Floats:
    return xyxy[..., 2:] - xyxy[..., :2]


def _areas(xyxy: Floats) -> Floats:
    return (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])
