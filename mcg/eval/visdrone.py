"""The `visdrone` protocol: the seven metrics of the challenge's toolkit."""

from collections.abc import Sequence

import numpy as np

from mcg.data.sample import Sample
from mcg.eval.curves import RECALL_POINTS, Metrics, at_recall_points, envelope, precision_metrics
from mcg.eval.matching import IOU_THRESHOLDS, Pairs, match, took
from mcg.eval.tables import Boxes, Flags, Floats, Found, Ints, Objects, rank_in_group
from mcg.geometry.boxes import xyxy_to_xywh

CAPS = (1, 10, 100, 500)  # detections in one image, of all classes together


def outside_ignored_regions(boxes: Boxes, samples: Sequence[Sample]) -> Flags:
    """Which boxes have less than half of their pixels in their image's ignored regions."""
    keep = np.ones(len(boxes), bool)
    for image, sample in enumerate(samples):
        if len(sample.ignored_xyxy):
            rows = boxes.rows_of(image)
            keep[rows] = _ignored_fraction(boxes.xywh[rows], sample) < 0.5
    return keep


def _ignored_fraction(xywh: Floats, sample: Sample) -> Floats:
    """The toolkit's pixel count, with its rounding and its indices that start at 1.

    It paints a mask of the image's size. Cutting the image along the regions' edges instead gives
    the same count from a few cells.
    """
    size = np.array([sample.width, sample.height])
    regions, boxes = (
        np.floor(b + 0.5).clip(min=1) for b in (xyxy_to_xywh(sample.ignored_xyxy), xywh)
    )

    lengths, covered = [], []
    for axis in (0, 1):
        first = regions[:, axis] - 1
        last = np.minimum(regions[:, axis] + regions[:, axis + 2], size[axis])
        edges = np.unique([first, last])
        covered.append((edges[:-1] >= first[:, None]) & (edges[1:] <= last[:, None]))
        start, length = boxes[:, axis, None], boxes[:, axis + 2, None]
        lengths.append(np.diff(edges.clip(start, start + length)))
    mask = covered[0].T @ covered[1]
    return ((lengths[0] @ mask) * lengths[1]).sum(1) / (boxes[:, 2] * boxes[:, 3])


def evaluate(found: Found, objects: Objects, pairs: Pairs, rankings: list[Ints]) -> Metrics:
    """Score the boxes that lie outside the ignored regions."""
    classes = len(rankings)
    ap = np.full((classes, len(IOU_THRESHOLDS)), np.nan)
    recall = np.full((*ap.shape, len(CAPS)), np.nan)
    precision50 = np.full((classes, len(RECALL_POINTS)), np.nan)
    ranks = rank_in_group(found.images)
    rankings = [rows[ranks[rows] < CAPS[-1]] for rows in rankings]
    # The toolkit counts a crowd box in recall, though no detection can hit it.
    counts = np.bincount(objects.labels, minlength=classes)
    pairs = pairs.trying_last(objects.crowd)

    for t, threshold in enumerate(IOU_THRESHOLDS):
        taken = match(pairs, found, objects, threshold)
        hits, absorbed = took(taken, ~objects.crowd), took(taken, objects.crowd)
        for k in np.flatnonzero(counts):
            rows = rankings[k][~absorbed[rankings[k]]]
            precision = envelope(hits[rows])
            ap[k, t] = precision.sum() / counts[k]
            hit_ranks = ranks[rows[hits[rows]]]
            recall[k, t] = [np.count_nonzero(hit_ranks < cap) / counts[k] for cap in CAPS]
            if t == 0:
                precision50[k] = at_recall_points(precision, counts[k])

    recalls = {f"AR{cap}": recall[..., i].mean(1) for i, cap in enumerate(CAPS)}
    # A class weighs as much as the number of images that hold it.
    held = np.unique(objects.images * classes + objects.labels) % classes
    weights = np.bincount(held, minlength=classes).astype(np.float64)
    return Metrics(precision_metrics(ap) | recalls, weights, precision50)
