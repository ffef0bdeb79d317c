"""The `coco` protocol: the twelve metrics of pycocotools."""

import numpy as np

from mcg.eval.curves import RECALL_POINTS, Metrics, at_recall_points, envelope, precision_metrics
from mcg.eval.matching import IOU_THRESHOLDS, Pairs, match, took
from mcg.eval.tables import Floats, Found, Ints, Objects, rank_in_group

AREAS = ((0, 1e10), (0, 32**2), (32**2, 96**2), (96**2, 1e10))  # all, small, medium, large
CAPS = (1, 10, 100)  # detections of one class in one image


def evaluate(found: Found, objects: Objects, pairs: Pairs, rankings: list[Ints]) -> Metrics:
    shape = (len(AREAS), len(rankings), len(IOU_THRESHOLDS))
    precision = np.full((*shape, len(RECALL_POINTS)), np.nan)
    recall = np.full((*shape, len(CAPS)), np.nan)
    ranks = rank_in_group(found.images * (len(rankings) + 1) + found.labels)
    rankings = [rows[ranks[rows] < CAPS[-1]] for rows in rankings]
    found_areas = found.xywh[:, 2] * found.xywh[:, 3]

    for a, (low, high) in enumerate(AREAS):
        wanted = ~objects.crowd & (objects.areas >= low) & (objects.areas <= high)
        counts = np.bincount(objects.labels[wanted], minlength=len(rankings))
        in_range = (found_areas >= low) & (found_areas <= high)
        ordered = pairs.trying_last(~wanted)
        for t, threshold in enumerate(IOU_THRESHOLDS):
            taken = match(ordered, found, objects, threshold)
            hits = took(taken, wanted)
            counted = hits | ((taken < 0) & in_range)
            for k in np.flatnonzero(counts):
                rows = rankings[k][counted[rankings[k]]]
                precision[a, k, t] = at_recall_points(envelope(hits[rows]), counts[k])
                hit_ranks = ranks[rows[hits[rows]]]
                recall[a, k, t] = [np.count_nonzero(hit_ranks < cap) / counts[k] for cap in CAPS]
    return summarise(precision, recall)


def summarise(precision: Floats, recall: Floats) -> Metrics:
    """Both are (areas, classes, IoU thresholds, ...), by recall point and by cap."""
    ap, ar = precision.mean(3), recall.mean(2)
    by_class = {
        **precision_metrics(ap[0]),
        **dict(zip(("APs", "APm", "APl"), ap[1:].mean(2), strict=True)),
        **{f"AR{cap}": ar[0, :, i] for i, cap in enumerate(CAPS)},
        **dict(zip(("ARs", "ARm", "ARl"), ar[1:, :, -1], strict=True)),
    }
    return Metrics(by_class, np.ones(ap.shape[1]), precision[0, :, 0])
