"""From the network's logits and boxes to ranked detections."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from mcg.geometry.tensor_boxes import cxcywh_to_xyxy
from mcg.model.heads import Predictions
from mcg.model.selection import rows_of


class Ranked(NamedTuple):
    """Each is (B, Q), best first."""

    logits: Tensor
    queries: Tensor
    labels: Tensor


Ranking = Callable[[Tensor], Ranked]


def best_classes(logits: Tensor) -> Ranked:
    """Each query once, as its best class."""
    best, labels = logits.max(2)
    best, queries = best.topk(best.shape[1])
    return Ranked(best, queries, labels.gather(1, queries))


def best_pairs(logits: Tensor) -> Ranked:
    """The best pairs of query and class, as many as there are queries."""
    _, queries, classes = logits.shape
    best, pairs = logits.flatten(1).topk(queries)
    return Ranked(best, pairs // classes, pairs % classes)


def ranked_boxes(predictions: Predictions, ranked: Ranked) -> tuple[Tensor, Tensor, Tensor]:
    """xyxy as fractions of the input, scores and labels."""
    xyxy = cxcywh_to_xyxy(rows_of(predictions.cxcywh, ranked.queries)).clamp(0, 1)
    return xyxy, ranked.logits.sigmoid(), ranked.labels


def ranked_rows(predictions: Predictions, ranking: Ranking) -> Tensor:
    """(B, Q, 6): `ranked_boxes` side by side. An overflow shows as NaN, which ranks first."""
    xyxy, scores, labels = ranked_boxes(predictions, ranking(predictions.logits))
    return torch.cat([xyxy, scores[..., None], labels[..., None].to(scores.dtype)], 2)
