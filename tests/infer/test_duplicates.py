import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torchvision.ops import batched_nms

from mcg import Detections, Detector
from mcg.data.sample import Sample
from mcg.detections.classes import Classes
from mcg.infer.duplicates import distinct, distinct_mask
from mcg.model.heads import Predictions
from mcg.model.weights import Card, Weights
from mcg.train.suppression import best_suppression
from tests.infer.stand_in import StandIn, assert_finds, exact_detector, painted, scattered

CLASSES = Classes(("rider", "bike"), (1, 2))


def ranked(xyxy, labels):
    scores = np.linspace(0.9, 0.3, len(labels))
    return Detections(np.array(xyxy, np.float32), scores, np.array(labels), CLASSES)


def heaps(seed, count):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 60, (count, 2))
    xyxy = np.hstack([corners, corners + rng.uniform(15, 25, (count, 2))])
    return ranked(xyxy, rng.integers(2, size=count))


@pytest.mark.parametrize("iou", [0.3, 0.5, 0.7])
@pytest.mark.parametrize("count", [2, 300, 1200])
def test_suppression_is_torchvisions(iou, count):
    found = heaps(count, count)
    arrays = found.xyxy, found.scores.astype(np.float32), found.labels
    kept = batched_nms(*map(torch.from_numpy, arrays), iou)
    np.testing.assert_array_equal(distinct(found, iou).xyxy, found.xyxy[kept.numpy()])


@pytest.mark.parametrize("iou", [0.5, 0.8])
def test_the_exports_mask_keeps_the_same_boxes(iou):
    found = heaps(0, 300)
    mask = distinct_mask(torch.tensor(found.xyxy)[None], torch.tensor(found.labels)[None], iou)
    expected = distinct(found, iou, across_classes=True)
    assert len(expected) < 300
    np.testing.assert_array_equal(found.xyxy[mask[0].numpy()], expected.xyxy)


def test_one_object_gets_one_class_while_a_rider_and_a_bicycle_stay_two():
    rider, bike, disputed = (10, 0, 20, 20), (10, 5, 20, 22), (50, 50, 70, 70)
    found = ranked([rider, bike, disputed, (50, 51, 70, 70)], [0, 1, 1, 0])
    assert_finds(distinct(found, 0.5, across_classes=True), [rider, bike, disputed], [0, 1, 1])


class Stacking(StandIn):
    """Gives each object two more boxes, a little weaker and larger, one of the other class."""

    def __call__(self, pixels):
        logits, cxcywh = super().__call__(pixels)
        larger = cxcywh * torch.tensor([1, 1, 1.05, 1.05])
        stacked = [logits, logits - 0.5, logits.flip(2) - 1], [cxcywh, larger, larger]
        return Predictions(*(torch.cat(parts, 1) for parts in stacked))


@pytest.mark.parametrize(("width", "tile"), [(128, None), (500, 128)])
def test_a_detector_gives_one_box_for_each_object(width, tile):
    xyxy, labels = scattered(width, 128, 20)
    detector = exact_detector(tile, nms_iou=0.6)
    detector.runner = Stacking(300)
    assert_finds(detector(painted(width, 128, xyxy, labels)), xyxy, labels, 0.5)
    assert detector.setting.endswith("NMS 0.6")
    detector.nms_iou = 1
    assert len(detector(painted(width, 128, xyxy, labels))) >= 2 * len(xyxy)


@pytest.mark.parametrize(("second_is_real", "chosen"), [(False, 0.7), (True, 1)])
def test_validation_suppresses_only_where_that_scores_better(second_is_real, chosen):
    boxes = np.array([(10, 10, 50, 50), (10, 10, 50, 52), (70, 70, 90, 90)], float)
    truth = boxes if second_is_real else boxes[::2]
    sample = Sample("a", b"", 100, 100, truth, np.zeros(len(truth), int))
    scores, iou = best_suppression([sample], [ranked(boxes, [0, 0, 0])], CLASSES)
    assert (scores.metrics["AP"], iou) == (pytest.approx(100), chosen)


def test_older_weights_get_suppression_and_a_shape(weights):
    header = Weights.load(weights).header()
    assert Card.from_header(json.loads(json.dumps(header))).nms_iou == 1
    old = Card.from_header({name: header[name] for name in ("size", "class_names", "class_ids")})
    assert (old.nms_iou, old.aspects[1]) == (0.7, 1.5)
    loaded = replace(Weights.load(weights), nms_iou=0.7)
    assert Detector(loaded, device="cpu", nms_iou=1).setting == "64x96"
