import math

import pytest
import torch

from mcg.loss.config import LossConfig
from mcg.loss.terms import Matches, relative_l1, varifocal
from tests.loss.helpers import random_targets


def matches(cxcywh, true_cxcywh, found, ignored=(0, 0, 0, 0), **config):
    found, targets = torch.tensor([[found]]), random_targets([1])
    targets.ignored[0, 0] = torch.tensor(ignored)
    boxes, overlap = torch.tensor([[[cxcywh]], [[true_cxcywh]]]), torch.full(found.shape, 0.5)
    logits, labels = torch.zeros(*found.shape, 2), found.long() - 1
    return Matches(
        logits, boxes[0], found, labels, boxes[1], overlap, overlap, targets, LossConfig(**config)
    )


def test_the_same_miss_costs_a_small_object_more():
    true = [(0.5, 0.5, 0.02, 0.02), (0.5, 0.5, 0.2, 0.2), (0.5, 0.5, 0.2, 0.2)]
    moved = [(0.51, *box[1:]) for box in true]
    losses = relative_l1(matches(moved, true, [True, True, False]))
    expected = [math.log(1 + 0.01 / 0.05), math.log(1 + 0.01 / 0.41), 0]
    assert losses.flatten().tolist() == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("skip", [False, True])
def test_only_background_queries_in_an_ignored_region_are_left_out(skip):
    boxes = [(0.2, 0.2, 0.1, 0.1), (0.2, 0.2, 0.1, 0.1), (0.2, 0.6, 0.1, 0.1)]
    given = matches(boxes, boxes, [False, True, False], (0.1, 0.1, 0.7, 0.3), skip_ignored=skip)
    assert (varifocal(given) > 0).flatten().tolist() == [not skip, True, True]
