"""Hungarian matching of queries to objects."""

import torch
from torch import Tensor

from mcg import ops
from mcg.data.batches import Targets
from mcg.geometry.tensor_boxes import iou_and_giou
from mcg.loss.config import LossConfig
from mcg.ops.assignment import match_queries
from mcg.ops.native import has_kernel

ALPHA, GAMMA = 0.25, 2.0


def matching_cost(logits: Tensor, cxcywh: Tensor, targets: Targets, config: LossConfig) -> Tensor:
    """(B, objects, Q), from one stage's (B, Q, classes) and (B, Q, 4)."""
    score = logits.to(cxcywh.dtype).sigmoid()
    as_object = -ALPHA * (1 - score) ** GAMMA * (score + 1e-8).log()
    as_background = -(1 - ALPHA) * score**GAMMA * (1 - score + 1e-8).log()
    focal = (as_object - as_background).mT.take_along_dim(targets.labels[..., None], 1)
    predicted, true = cxcywh[:, None], targets.cxcywh[:, :, None]
    l1 = sum((predicted[..., i] - true[..., i]).abs() for i in range(4))
    return (
        config.class_cost * focal
        + config.l1_cost * l1
        + config.giou_cost * (1 - iou_and_giou(predicted, true)[1])
    )


def match(
    logits: Tensor, cxcywh: Tensor, targets: Targets, config: LossConfig, queries: int | None = None
) -> Tensor:
    """The object of each of the first `queries`, or -1: (stages, B, queries).

    Every stage is matched on its own. A kernel computes the same cost as `matching_cost`.
    """
    logits, cxcywh = logits.detach().to(cxcywh.dtype), cxcywh.detach()
    queries = logits.shape[2] if queries is None else queries
    if has_kernel(cxcywh):
        tensors = logits, cxcywh, targets.labels, targets.cxcywh.to(cxcywh.dtype), targets.counts
        weights = [config.class_cost, config.l1_cost, config.giou_cost]
        return match_queries(*(tensor.contiguous() for tensor in tensors), queries, weights)
    stages = zip(logits[:, :, :queries], cxcywh[:, :, :queries], strict=True)
    costs = (matching_cost(*stage, targets, config) for stage in stages)
    return torch.stack([ops.assign(cost, targets.counts) for cost in costs])
