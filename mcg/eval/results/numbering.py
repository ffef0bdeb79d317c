"""Results without names may count their classes from another number than the data does."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.errors import UserError

_BEST = 20  # of each image's detections, so many are compared with its labels
_CLEARLY = 4  # times as many must agree after a shift


def check_numbering(
    path: Path, found: Sequence[Detections], samples: Sequence[Sample], id_offset: int, yolo: bool
) -> None:
    """An unknown id gives a shift away, unless the first or last class was never detected."""
    if not found:
        return
    ids = np.array(found[0].classes.ids)
    used = ids[np.unique(np.concatenate([one.labels for one in found]))]
    shifts = [shift for shift in (-1, 1) if np.isin(used + shift, ids).all()]
    gaps = Counter[int]()  # from a detection's id to that of the label under it
    for one, sample in zip(found, samples, strict=True) if shifts else ():
        a, b = one.xyxy[:_BEST, None], sample.xyxy[None]
        sides = np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])
        areas = sum((box[..., 2:] - box[..., :2]).prod(2) for box in (a, b))
        rows, columns = np.nonzero(3 * sides.clip(0).prod(2) > areas)  # an IoU over 0.5
        gaps.update((ids[sample.labels[columns]] - ids[one.labels[rows]]).tolist())
    for shift in shifts:
        if gaps[shift] > max(1, _CLEARLY * gaps[0], gaps.total() / 2):
            names = ", or name them, from 0, in a classes.txt in that folder" * yolo
            raise UserError(
                f"{path}: its classes are one off those of the labels under them. Pass --id-offset "
                f"{id_offset + shift}{names}."
            )
