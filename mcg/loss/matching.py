"""Hungarian matching of queries to objects."""

import torch
from torch import Tensor

from mcg import ops
from mcg.data.batches import Targets
from mcg.geometry.tensor_boxes import iou_and_giou
from mcg.loss.config import LossConfig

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


@torch.no_grad()
def match(logits: Tensor, cxcywh: Tensor, targets: Targets, config: LossConfig) -> Tensor:
    """Each query's object, or -1: (stages, B, Q). Every stage is matched on its own."""
    cost = torch.cat(
        [matching_cost(*stage, targets, config) for stage in zip(logits, cxcywh, strict=True)]
    )
    return ops.assign(cost, targets.counts.repeat(len(logits))).view(logits.shape[:3])
