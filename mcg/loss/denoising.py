"""Contrastive denoising, in a fixed number of slots so that shapes never depend on the labels.

With M the batch's largest object count, capped at the budget, there are budget // M groups. Each
holds a positive and a negative noisy copy of every image's first M objects, which the loader has
shuffled. The first `budget` slots are the positives and the rest the negatives.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from mcg.data.batches import Targets
from mcg.geometry.tensor_boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from mcg.model.decoder import NoisyQueries


class Denoising(NamedTuple):
    queries: NoisyQueries
    matched: Tensor  # (B, slots): a positive's object, else -1
    used: Tensor  # (B, slots): false for padding


def positives(counts: Tensor, most: Tensor, budget: int) -> Tensor:
    """How many positives each image gets."""
    group_size = most.clamp(1, budget)
    return counts.minimum(group_size) * (budget // group_size)


def add_noise(
    targets: Targets, most: Tensor, queries: int, classes: int, label_noise: float
) -> Denoising:
    """`most` is the largest object count in the whole batch, over all ranks."""
    budget = targets.noise.shape[1] // 2
    slot = torch.arange(2 * budget, device=most.device)
    negative, group_size = slot >= budget, most.clamp(1, budget)
    group, source = slot % budget // group_size, slot % budget % group_size
    used = (group < budget // group_size) & (source < targets.counts[:, None])
    source = source.clamp(max=targets.labels.shape[1] - 1)  # `most` may be another rank's

    edge_noise, redraw, new_label = targets.noise.split([4, 1, 1], 2)
    random_labels = (new_label[..., 0] * classes).long().clamp(max=classes - 1)
    labels = random_labels.where(redraw[..., 0] < label_noise, targets.labels[:, source])

    # Each edge moves either way by 0 to 1 half-sizes, or 1 to 2 for a negative.
    cxcywh, signed = targets.cxcywh[:, source], 2 * edge_noise - 1
    moves = (
        (signed.abs() + negative[:, None]).copysign(signed) * cxcywh[..., 2:].repeat(1, 1, 2) / 2
    )
    cxcywh = xyxy_to_cxcywh((cxcywh_to_xyxy(cxcywh) + moves).clamp(0, 1)).clamp(min=1e-5)

    # Every query sees the ordinary ones; a noisy one also sees its own group.
    visible = used.new_zeros(len(used), queries + 2 * budget, queries + 2 * budget)
    visible[:, :, :queries].fill_(True)
    visible[:, queries:, queries:] = (group[:, None] == group) & used[:, None]
    noisy = NoisyQueries(labels.where(used, classes), cxcywh.where(used[..., None], 0.5), visible)
    return Denoising(noisy, source.where(used & ~negative, -1), used)
