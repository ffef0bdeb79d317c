"""The training loss: varifocal, L1 and GIoU, over every stage and the denoising queries."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.data.batches import Targets
from mcg.geometry.tensor_boxes import iou_and_giou
from mcg.loss.denoising import Denoising
from mcg.loss.matching import match
from mcg.model.heads import Predictions

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 1.0, 5.0, 2.0
ALPHA, GAMMA = 0.75, 2.0
TERMS = ("class", "l1", "giou", "denoising_class", "denoising_l1", "denoising_giou")


class Divisors(NamedTuple):
    """What the sums are divided by. Counting these over the whole batch makes the loss the same
    however the batch is split over ranks and accumulation steps.
    """

    matches: Tensor
    positives: Tensor


def query_losses(logits: Tensor, cxcywh: Tensor, matched: Tensor, targets: Targets) -> Tensor:
    """(stages, B, Q, 3): each query's weighted varifocal, L1 and GIoU loss."""
    found, index = matched >= 0, matched.clamp(min=0)
    true_cxcywh = targets.cxcywh[None].take_along_dim(index[..., None], 2)
    true_labels = targets.labels[None].take_along_dim(index, 2).where(found, -1)
    iou, giou = iou_and_giou(cxcywh, true_cxcywh)

    is_true = true_labels[..., None] == torch.arange(logits.shape[3], device=logits.device)
    quality = iou.detach()[..., None] * is_true
    weight = quality.where(is_true, ALPHA * logits.detach().sigmoid() ** GAMMA)
    varifocal = F.binary_cross_entropy_with_logits(logits, quality, weight, reduction="none").sum(3)
    l1 = (cxcywh - true_cxcywh).abs().sum(3)
    terms = CLASS_WEIGHT * varifocal, L1_WEIGHT * l1 * found, GIOU_WEIGHT * (1 - giou) * found
    return torch.stack(terms, 3)


def criterion(
    predictions: Predictions, targets: Targets, denoising: Denoising, divisors: Divisors
) -> Tensor:
    """The loss's terms, in the order of `TERMS`."""
    logits, cxcywh = predictions
    queries = logits.shape[2] - denoising.used.shape[1]
    ordinary = logits[:, :, :queries], cxcywh[:, :, :queries]
    matched = query_losses(*ordinary, match(*ordinary, targets), targets)

    noisy = logits[1:, :, queries:], cxcywh[1:, :, queries:]
    known = denoising.matched.expand(len(logits) - 1, -1, -1)
    denoised = query_losses(*noisy, known, targets) * denoising.used[..., None]
    return torch.cat(
        [matched.sum((0, 1, 2)) / divisors.matches, denoised.sum((0, 1, 2)) / divisors.positives]
    )
