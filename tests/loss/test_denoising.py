import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mcg.geometry.tensor_boxes import cxcywh_to_xyxy
from mcg.loss.denoising import add_noise, positives
from tests.loss.helpers import random_targets
from tests.model.helpers import trained_like


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(0, 150), min_size=1, max_size=4), st.integers(0, 99))
def test_each_object_gets_its_copies_with_the_stated_noise(counts, seed):
    torch.manual_seed(seed)
    targets, most = random_targets(counts), min(max(1, *counts), 100)
    targets.cxcywh[..., 2:] /= 2  # so that no edge is clipped
    noisy, matched, used = add_noise(targets, targets.counts.max(), 7, 10, 0.0)
    assert torch.equal((matched >= 0).sum(1), positives(targets.counts, targets.counts.max(), 100))
    assert torch.equal(used[:, :100], used[:, 100:]) and (matched[:, 100:] == -1).all()
    for image, count in enumerate(counts):
        slots = used[image, :100].nonzero()[:, 0]
        objects = matched[image, slots]
        assert objects.bincount().tolist() == [100 // most] * min(count, 100)
        true = targets.cxcywh[image, objects]
        for first, least in ((0, 0), (100, 1)):
            boxes = noisy.cxcywh[image, first + slots]
            assert torch.equal(noisy.labels[image, first + slots], targets.labels[image, objects])
            moved = (cxcywh_to_xyxy(boxes) - cxcywh_to_xyxy(true)).abs() / (
                true[:, 2:].repeat(1, 2) / 2
            )
            moved = moved[(boxes[:, 2:] > 1e-4).all(1)]  # a negative's edges may cross
            assert ((moved > least - 1e-3) & (moved < least + 1 + 1e-3)).all()


def test_a_quarter_of_the_labels_is_redrawn():
    torch.manual_seed(0)
    targets = random_targets([100] * 50)
    labels = add_noise(targets, torch.tensor(100), 7, 10, 0.25).queries.labels
    assert abs((labels != targets.labels.repeat(1, 2)).float().mean() - 0.25 * 0.9) < 0.015


@torch.no_grad()
def test_noisy_queries_leak_neither_to_ordinary_ones_nor_between_groups():
    model, images = trained_like("mcg-nano").train(), torch.rand(2, 3, 64, 64)
    noisy = add_noise(random_targets([3, 2], budget=6), torch.tensor(3), 60, 10, 0.25).queries
    before = model(images, noisy).logits
    torch.testing.assert_close(before[:, :, :60], model(images).logits, atol=1e-4, rtol=0)
    noisy.cxcywh[0, 0] = 0.3
    changed = (model(images, noisy).logits != before)[-1, 0].any(1).nonzero()[:, 0] - 60
    assert changed.tolist() == [0, 1, 2, 6, 7, 8]


def test_another_rank_may_hold_more_objects_than_this_one_has_room_for():
    denoising = add_noise(random_targets([3], padded=32), torch.tensor(50), 7, 10, 0.25)
    assert denoising.matched[denoising.matched >= 0].tolist() == [0, 1, 2] * 2
