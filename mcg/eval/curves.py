"""Precision and recall along a ranking, which both protocols build on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mcg.eval.tables import Flags, Floats, Found, Ints

RECALL_POINTS = np.linspace(0, 1, 101)


@dataclass(frozen=True)
class Metrics:
    """What a protocol yields, as fractions. NaN marks a metric that has no object to measure."""

    by_class: dict[str, Floats]  # metric to (classes,)
    weights: Floats  # (classes,) each class's weight in the means
    precision50: Floats  # (classes, 101) at IoU 0.5 and `RECALL_POINTS`

    def mean(self, metric: str) -> float:
        values = self.by_class[metric]
        defined = ~np.isnan(values)
        if not defined.any():
            return np.nan
        return float(np.average(values[defined], weights=self.weights[defined]))


def rankings(found: Found, image_keys: Sequence[Any], classes: int) -> list[Ints]:
    """Each class's rows, best first. Equal scores follow the order of their images' keys."""
    image_rank = np.unique(np.array(image_keys), return_inverse=True)[1]
    order = np.lexsort((image_rank[found.images], -found.scores, found.labels))
    return np.split(order, np.searchsorted(found.labels[order], np.arange(classes + 1)))[1:-1]


def envelope(hits: Flags) -> Floats:
    """At each hit of a ranking, the best precision at that recall or beyond."""
    ranks = np.flatnonzero(hits) + 1
    return np.maximum.accumulate((np.arange(1, len(ranks) + 1) / ranks)[::-1])[::-1]


def at_recall_points(precision: Floats, objects: int) -> Floats:
    recall = np.arange(1, len(precision) + 1) / objects
    return np.append(precision, 0)[np.searchsorted(recall, RECALL_POINTS)]


def precision_metrics(ap: Floats) -> dict[str, Floats]:
    """`ap` is (classes, IoU thresholds)."""
    return {"AP": ap.mean(1), "AP50": ap[:, 0], "AP75": ap[:, 5]}
