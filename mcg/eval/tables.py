"""A split's objects and detections as flat tables, so that scoring needs no loop over boxes.

Both protocols define their arithmetic on `xywh` (left, top, width, height), so the tables hold it.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.detections.classes import Classes
from mcg.eval.classes import positions_in
from mcg.geometry.boxes import xyxy_to_xywh

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Flags = NDArray[np.bool_]


@dataclass(frozen=True)
class Boxes:
    """Rows are grouped by image, in the samples' order."""

    images: Ints  # (N,) positions in the samples
    xywh: Floats  # (N, 4)
    labels: Ints  # (N,) positions in the data set's classes; -1 for any other class

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, keep: slice | NDArray[Any]) -> Self:
        return type(self)(*(getattr(self, column.name)[keep] for column in fields(self)))

    def rows_of(self, image: int) -> slice:
        return slice(*np.searchsorted(self.images, [image, image + 1]))


@dataclass(frozen=True)
class Objects(Boxes):
    areas: Floats  # (N,) decide small, medium and large
    crowd: Flags  # (N,) boxes that absorb any number of detections of their class


@dataclass(frozen=True)
class Found(Boxes):
    """Detections, best first within each image."""

    scores: Floats  # (N,)


def objects_of(samples: Sequence[Sample]) -> Objects:
    xyxy, labels, areas, crowd = [], [], [], []
    for sample in samples:
        plain, crowds = len(sample.labels), len(sample.crowd_labels)
        xyxy += [sample.xyxy, sample.crowd_xyxy]
        labels += [sample.labels, sample.crowd_labels]
        stated = xyxy_to_xywh(sample.xyxy)[:, 2:].prod(1) if sample.areas is None else sample.areas
        areas += [stated, np.zeros(crowds)]
        crowd.append(np.arange(plain + crowds) >= plain)
    return Objects(
        np.repeat(np.arange(len(samples)), [len(flags) for flags in crowd]),
        xyxy_to_xywh(_join(xyxy, np.float64)),
        _join(labels, np.int64),
        _join(areas, np.float64),
        _join(crowd, bool),
    )


def found_of(detections: Sequence[Detections], classes: Classes) -> Found:
    positions = {own: positions_in(classes, own) for own in {one.classes for one in detections}}
    found = Found(
        np.repeat(np.arange(len(detections)), [len(one) for one in detections]),
        xyxy_to_xywh(_join((one.xyxy for one in detections), np.float64)),
        _join((positions[one.classes][one.labels] for one in detections if len(one)), np.int64),
        _join((one.scores for one in detections), np.float64),
    )
    # What a diverged model puts out has no place or rank, so it detects nothing.
    found = found[np.isfinite(found.scores) & np.isfinite(found.xywh).all(1)]
    return found[np.lexsort((-found.scores, found.images))]


def rank_in_group(groups: Ints) -> Ints:
    """For each row, the number of earlier rows in the same group."""
    order = np.argsort(groups, kind="stable")
    ordered = groups[order]
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(ordered, ordered)
    return ranks


def _join(arrays: Iterable[NDArray[Any]], dtype: type) -> NDArray[Any]:
    return np.concatenate([np.zeros(0, dtype), *(array.ravel() for array in arrays)], dtype=dtype)
