"""The training loss: a weighted sum of terms, over every stage and the denoising queries."""

from typing import NamedTuple

import torch
from torch import Tensor

from mcg.data.batches import Targets
from mcg.errors import UserError
from mcg.geometry.tensor_boxes import iou_and_giou
from mcg.loss.config import LossConfig
from mcg.loss.denoising import Denoising
from mcg.loss.matching import match
from mcg.loss.terms import Matches, find_term
from mcg.model.heads import Predictions


class Divisors(NamedTuple):
    """What the sums are divided by. Counting these over the whole batch makes the loss the same
    however the batch is split over ranks and accumulation steps.
    """

    matches: Tensor
    positives: Tensor


class Criterion:
    def __init__(self, config: LossConfig) -> None:
        self.config = config
        self.terms = {name: find_term(name) for name, weight in config.weights.items() if weight}
        if not self.terms:
            raise UserError("every loss term has the weight 0.")
        self.names = (*self.terms, *(f"denoising_{name}" for name in self.terms))

    def __call__(
        self, predictions: Predictions, targets: Targets, denoising: Denoising, divisors: Divisors
    ) -> Tensor:
        """The weighted terms, which `names` names."""
        logits, cxcywh = predictions
        sizes = logits.shape[2] - denoising.used.shape[1], denoising.used.shape[1]
        matched = match(logits, cxcywh, targets, self.config, sizes[0])
        matched = torch.cat([matched, denoising.matched.expand(len(logits), -1, -1)], 2)
        matches = self._matches(predictions, matched, targets)
        weights = self.config.weights
        losses = torch.stack([weights[name] * term(matches) for name, term in self.terms.items()])
        ordinary, noisy = losses.split(sizes, 3)
        noisy = noisy[:, 1:] * denoising.used  # selection, the first stage, has no noisy queries
        sums = ordinary.sum((1, 2, 3)) / divisors.matches, noisy.sum((1, 2, 3)) / divisors.positives
        return torch.cat(sums)

    def _matches(self, predictions: Predictions, matched: Tensor, targets: Targets) -> Matches:
        found, index = matched >= 0, matched.clamp(min=0)
        stages = len(matched), -1, -1
        labels = targets.labels.expand(stages).gather(2, index).where(found, -1)
        boxes = targets.cxcywh.expand(*stages, 4).gather(2, index[..., None].expand(*stages, 4))
        overlaps = iou_and_giou(predictions.cxcywh, boxes)
        return Matches(*predictions, found, labels, boxes, *overlaps, targets, self.config)
