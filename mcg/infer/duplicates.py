"""Non-maximum suppression. A model that has trained briefly puts several queries on one object."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from mcg.detections import Detections
from mcg.detections.class_map import ClassMap

NO_NMS = 1.0  # no IoU is above it
# Boxes of two classes are one object only above this IoU. In VisDrone, where riders sit on bicycles
# and motorbikes, 0.15% of the labels overlap one of another class by more.
ACROSS_CLASSES = 0.7
_BLOCK = 512  # boxes compared with all the others at once, which bounds the memory
_ROUNDS = 8  # in an export: the longest chain of boxes, each suppressing the next, that is settled


def nms_setting(iou: float) -> str:
    """What a score must name after the input size."""
    return f", NMS {iou:g}" if iou < NO_NMS else ""


def distinct(found: Detections, iou: float, across_classes: bool = False) -> Detections:
    """Without each box whose IoU with a better one that is kept, of its class, is above `iou`.

    `found` is best first. With `across_classes`, an object also keeps only its best class.
    """
    if iou >= NO_NMS or len(found) < 2:
        return found
    better, worse, overlaps = _overlapping(found.xyxy)
    across = max(iou, ACROSS_CLASSES) if across_classes else NO_NMS
    same = overlaps > np.where(found.labels[better] == found.labels[worse], iou, across)
    keep = [True] * len(found)
    for first, second in zip(better[same].tolist(), worse[same].tolist(), strict=True):
        if keep[first]:
            keep[second] = False
    return found[np.flatnonzero(keep)]


def remapped(found: Detections, class_map: ClassMap | None, iou: float) -> Detections:
    """In the new classes. Where two were merged, their boxes now suppress each other."""
    if class_map is None:
        return found
    classes, labels = class_map.of(found.classes)
    merges = (labels >= 0).sum() > len(classes)
    return distinct(class_map(found), iou if merges else NO_NMS)


def _overlapping(
    xyxy: NDArray[np.floating],
) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.floating]]:
    """Each pair of boxes that touch, in the order of the earlier one, and its IoU."""
    left, top, right, bottom = np.ascontiguousarray(xyxy.T, np.float32)
    pairs = []
    for start in range(0, len(xyxy), _BLOCK):  # few boxes touch, and edges are cheap to compare
        rows = slice(start, start + _BLOCK), None
        touch = (left[rows] < right[start:]) & (right[rows] > left[start:])
        touch &= (top[rows] < bottom[start:]) & (bottom[rows] > top[start:])
        pairs.append(np.add(np.divmod(np.flatnonzero(touch), len(xyxy) - start), start))
    a, b = np.hstack(pairs)
    a, b = a[a < b], b[a < b]
    shared = np.minimum(right[a], right[b]) - np.maximum(left[a], left[b])
    shared *= np.minimum(bottom[a], bottom[b]) - np.maximum(top[a], top[b])
    areas = (right - left) * (bottom - top)
    return a, b, (shared / (areas[a] + areas[b] - shared).clip(1e-12)).clip(max=1)


def distinct_mask(xyxy: Tensor, labels: Tensor, iou: float) -> Tensor:
    """(B, Q): which boxes `distinct` keeps across classes, in fixed shapes, for an export."""
    a, b = xyxy[:, :, None], xyxy[:, None]
    sides = (a[..., 2:].minimum(b[..., 2:]) - a[..., :2].maximum(b[..., :2])).relu()
    areas = (xyxy[..., 2] - xyxy[..., 0]) * (xyxy[..., 3] - xyxy[..., 1])
    shared = sides[..., 0] * sides[..., 1]
    limit = torch.where(labels[:, :, None] == labels[:, None], iou, max(iou, ACROSS_CLASSES))
    order = torch.arange(xyxy.shape[1])
    same = shared > limit * (areas[:, :, None] + areas[:, None] - shared)
    suppresses = (same & (order[:, None] < order)).float()
    keep = torch.ones_like(areas[:, None])
    for _ in range(_ROUNDS):
        keep = (keep @ suppresses == 0).float()
    return keep[:, 0] > 0
