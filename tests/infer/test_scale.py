"""The network must see objects at the scale and proportions of training, whatever the frame."""

import numpy as np
import pytest
import torch

from mcg.model.heads import Predictions
from tests.infer.stand_in import StandIn, assert_finds, exact_detector, painted

# Trained on frames of 256×128, stretched to 128×128, whose objects are squares of 16.
CARD = {"usual_side": 256, "longest_side": 256, "aspects": (2, 2, 2), "largest_object": 0.1}


class Particular(StandIn):
    """Knows objects only near the size that they had in training: 8 wide and 16 high."""

    def __call__(self, pixels):
        logits, cxcywh = super().__call__(pixels)
        ratio = cxcywh[..., 2:] * 128 / torch.tensor([8, 16])
        known = ((ratio > 0.7) & (ratio < 1.45)).all(2, keepdim=True)
        return Predictions(logits.where(known, -9), cxcywh)


def detector_of(runner=Particular, **card):
    detector = exact_detector(**CARD | card)
    detector.runner = runner(300)
    return detector


def squares(width, height):
    corners = np.mgrid[6 : width - 20 : 44, 6 : height - 20 : 44].reshape(2, -1).T
    return np.hstack([corners, corners + 16])


@pytest.mark.parametrize(
    ("width", "height"),
    [(256, 128), (72, 128), (128, 256), (256, 40), (140, 140), (384, 192), (512, 256), (1536, 768)],
)
def test_frames_of_any_shape_and_extent_give_every_object(width, height):
    xyxy = squares(width, height)
    assert_finds(detector_of()(painted(width, height, xyxy)), xyxy, tolerance=2.5)


@pytest.mark.parametrize(("times", "extent"), [(1.5, 1), (2, 1), (6, 1), (2.5, 2.5)])
def test_the_same_ground_in_finer_pixels_gives_every_object(times, extent):
    width, height = int(256 * extent), int(128 * extent)
    xyxy = (squares(width, height) * times).astype(int)
    found = detector_of()(painted(int(width * times), int(height * times), xyxy))
    assert_finds(found, xyxy, tolerance=2.5 * times)


def test_many_weak_false_alarms_in_tiles_do_not_outvote_the_objects():
    class Uneasy(Particular):
        def __call__(self, pixels):
            logits, cxcywh = super().__call__(pixels)
            blind = (logits < 0).flatten(1).all(1)
            logits[blind, -1, 0], cxcywh[blind, -1, 2:] = 0.4, 0.1
            return Predictions(logits, cxcywh)

    xyxy = 6 * squares(256, 128)[:3]
    assert_finds(detector_of(Uneasy)(painted(1536, 768, xyxy)), xyxy, tolerance=15)


@pytest.mark.parametrize("card", [{"common_side": 256}, {}])
def test_one_large_training_image_does_not_turn_tiles_off(card):
    xyxy = squares(1024, 512)
    found = detector_of(longest_side=6000, **card)(painted(1024, 512, xyxy))
    assert_finds(found, xyxy, tolerance=2.5)


def test_frames_of_a_length_that_training_often_showed_run_once():
    detector = detector_of(StandIn, common_side=400, longest_side=400)
    assert len(detector(painted(400, 200, squares(400, 200)))) == 36
    assert detector.runner.batches == [1]


def test_the_whole_frame_invents_no_object_larger_than_training_showed():
    class Inventing(Particular):
        def __call__(self, pixels):
            logits, cxcywh = super().__call__(pixels)
            if len(self.batches) == 1:  # the first view is the whole frame
                logits[0, -1, 0], cxcywh[0, -1] = 3, torch.tensor([0.5, 0.5, 0.4, 0.4])
            return Predictions(logits, cxcywh)

    xyxy = squares(768, 384)
    image = painted(768, 384, xyxy)
    assert_finds(detector_of(Inventing)(image), xyxy, tolerance=2.5)
    assert len(detector_of(Inventing, largest_object=None)(image)) == len(xyxy) + 1


@pytest.mark.parametrize(("native", "seen"), [(False, 3), (True, 1)])
def test_copies_fill_a_narrow_frames_padding_but_give_no_boxes(native, seen):
    detector, xyxy = detector_of(StandIn, native=native), np.array([[12, 40, 28, 56]])
    image = painted(40, 128, xyxy)
    *_, view = next(detector.read([image])).views(detector.tiling)
    assert (StandIn(9)(view.pixels[None]).logits > 0).sum() == seen
    assert_finds(detector(image), xyxy, tolerance=2.5)
