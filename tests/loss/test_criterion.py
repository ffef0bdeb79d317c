import pytest
import torch
from torchvision.ops import box_iou, generalized_box_iou
from transformers import RTDetrConfig
from transformers.loss.loss_rt_detr import RTDetrLoss

from mcg.geometry.tensor_boxes import cxcywh_to_xyxy, iou_and_giou
from mcg.loss.config import LossConfig
from mcg.loss.criterion import Criterion, Divisors
from mcg.loss.denoising import add_noise, positives
from mcg.loss.matching import match
from mcg.model.heads import Predictions
from tests.loss.helpers import random_cxcywh, random_targets

STAGES, QUERIES = 4, 50


@pytest.fixture(autouse=True, params=range(3))
def seeded(request):
    torch.manual_seed(request.param)


def their_targets(targets):
    return [
        {"class_labels": labels[:count], "boxes": boxes[:count]}
        for labels, boxes, count in zip(*targets[:3], strict=True)
    ]


def random_predictions(batch, queries):
    logits, cxcywh = (
        2 * torch.randn(STAGES, batch, queries, 10),
        random_cxcywh(STAGES, batch, queries),
    )
    return Predictions(logits.requires_grad_(), cxcywh.requires_grad_())


def stages(predictions, queries):
    return [
        {"logits": a[:, queries], "pred_boxes": b[:, queries]}
        for a, b in zip(*predictions, strict=True)
    ]


def our_losses(predictions, targets):
    most, budget = targets.counts.max(), targets.noise.shape[1] // 2
    counts = targets.counts.clamp(max=QUERIES), positives(targets.counts, most, budget)
    divisors = Divisors(*torch.stack(counts).sum(1).clamp(min=1))
    return Criterion(LossConfig())(
        predictions, targets, add_noise(targets, most, QUERIES, 10, 0.25), divisors
    )


def test_overlap_is_torchvisions():
    a, b = random_cxcywh(30), random_cxcywh(20)
    expected = [
        overlap(cxcywh_to_xyxy(a), cxcywh_to_xyxy(b)) for overlap in (box_iou, generalized_box_iou)
    ]
    torch.testing.assert_close(list(iou_and_giou(a[:, None], b)), expected)


def test_matching_is_transformers():
    targets, predictions = random_targets([0, 1, 17, 50, 120]), random_predictions(5, QUERIES)
    matcher = RTDetrLoss(RTDetrConfig(num_labels=10)).matcher
    for stage, ours in zip(
        stages(predictions, slice(None)), match(*predictions, targets, LossConfig()), strict=True
    ):
        expected = torch.full_like(ours, -1)
        for image, (queries, objects) in enumerate(matcher(stage, their_targets(targets))):
            expected[image, queries] = objects
        assert torch.equal(ours, expected)


def test_matching_in_half_precision_is_that_of_float32():
    targets, (logits, cxcywh) = random_targets([20, 40]), random_predictions(2, QUERIES)
    extreme = (logits * 15).clamp(-30, 30).half()
    assert torch.equal(
        match(extreme, cxcywh, targets, LossConfig()),
        match(extreme.float(), cxcywh, targets, LossConfig()),
    )


@pytest.mark.parametrize("counts", [[3, 0, 41], [20, 20]])
def test_losses_and_gradients_are_transformers(counts):
    targets, predictions = random_targets(counts), random_predictions(len(counts), QUERIES + 200)
    ordinary = stages(predictions, slice(QUERIES))
    outputs = {**ordinary[-1], "auxiliary_outputs": ordinary[:-1]}
    full = counts == [20, 20]  # they count padding slots as background, and this has none
    if full:
        outputs["dn_auxiliary_outputs"] = stages(predictions, slice(QUERIES, None))[1:]
        outputs["denoising_meta_values"] = {
            "dn_positive_idx": [torch.arange(100)] * 2,
            "dn_num_group": 5,
        }
    theirs = RTDetrLoss(RTDetrConfig(num_labels=10))(outputs, their_targets(targets))
    expected = torch.stack(
        [
            sum(loss for key, loss in theirs.items() if term in key and ("_dn_" in key) == noisy)
            for noisy in (False, True)[: 1 + full]
            for term in ("vfl", "bbox", "giou")
        ]
    )
    ours = our_losses(predictions, targets)[: len(expected)]
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(x.sum(), predictions) for x in (ours, expected))
    )


def test_padding_changes_nothing():
    targets, predictions = random_targets([5, 30], padded=512), random_predictions(2, QUERIES + 200)
    tight = targets._replace(labels=targets.labels[:, :32], cxcywh=targets.cxcywh[:, :32])
    assert torch.equal(our_losses(predictions, tight), our_losses(predictions, targets))


@pytest.mark.parametrize("counts", [[0, 0], [902, 1]])
def test_empty_and_crowded_images_give_finite_gradients(counts):
    predictions = random_predictions(2, QUERIES + 200)
    losses = our_losses(predictions, random_targets(counts))
    assert losses[0] > 0
    assert all(
        gradient.isfinite().all() for gradient in torch.autograd.grad(losses.sum(), predictions)
    )
