import io
from dataclasses import replace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from mcg.data.batches import Batches, Request
from mcg.data.loading.augment import Augmenter
from mcg.data.loading.augment_group import GROUP, Group
from mcg.data.loading.augmentation import PLAIN, Augmentation
from mcg.data.loading.order import WINDOW, SampleOrder
from mcg.data.sample import Sample
from mcg.geometry.size import Size
from mcg.images.pixels import GREY, load_pixels

SIZE = Size(96, 160)
BOXES = np.array([[20.0, 20, 80, 70], [150, 30, 210, 110], [250, 120, 320, 200]])


def painted(stored=1.0, shift=0, ignored=()):
    """Object k is a block that is bright in channel k alone. `stored` shrinks only the image."""
    pixels, xyxy = np.zeros((200, 320, 3), np.uint8), BOXES - shift
    for label, (left, top, right, bottom) in enumerate(xyxy.astype(int)):
        pixels[top:bottom, left:right, label] = 255
    image, file = (
        Image.fromarray(pixels).resize((int(320 * stored), int(200 * stored))),
        io.BytesIO(),
    )
    image.save(file, "PNG")
    return Sample("s", file.getvalue(), 320, 200, xyxy, np.arange(3), np.reshape(ignored, (-1, 4)))


def augment(sample, seed=0, partner=None, **changes):
    settings = replace(PLAIN, **changes)
    group = Group(lambda member: (member and partner) or sample, settings, SIZE)
    return Augmenter(group, np.random.default_rng(seed))(0)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 10**6), st.sampled_from([1.0, 0.5]), st.booleans(), st.booleans())
def test_boxes_cover_their_objects(seed, stored, mosaic, native):
    chances = dict.fromkeys(["flip_vertical", "turn", "rare"], 0.5) | {"mosaic": float(mosaic)}
    view = augment(painted(stored), seed, native=native, zoom=(0.5, 2), **chances)
    assert view.pixels.shape == (3, 96, 160)
    assert (view.xyxy >= 0).all() and (view.xyxy <= (160, 96) * 2).all()
    blur = 1 + int(2 / stored)
    for (left, top, right, bottom), label in zip(
        view.xyxy.round().astype(int), view.labels, strict=True
    ):
        bright = view.pixels[label] > 127
        assert bright[top + blur : max(0, bottom - blur), left + blur : max(0, right - blur)].all()
        if not mosaic:
            bright[max(0, top - blur) : bottom + blur, max(0, left - blur) : right + blur] = False
            assert not bright.any()


def test_without_chance_the_image_is_only_stretched():
    view = augment(painted(), zoom=(1, 1), flip=0)
    np.testing.assert_allclose(view.xyxy, BOXES * ((160 / 320, 96 / 200) * 2))


def test_native_crops_keep_the_objects_size():
    views = [augment(painted(), seed, zoom=(1, 1), native=True) for seed in range(40)]
    assert max(np.ptp(box[::2]) for v in views for box in v.xyxy[v.labels == 0]) == 60


def test_a_quarter_turn_keeps_an_objects_proportions_and_handedness():
    view = augment(painted(), zoom=(0.5, 0.5), flip=0, turn=1)
    sides = view.xyxy[:, 2:] - view.xyxy[:, :2]
    np.testing.assert_allclose(sides, (BOXES[:, :1:-1] - BOXES[:, 1::-1]) * (0.25, 0.24), rtol=0.02)

    def winding(xyxy):
        centres = xyxy[:, :2] + xyxy[:, 2:]
        return np.sign(np.linalg.det(centres[1:] - centres[0]))

    assert winding(view.xyxy) == winding(BOXES)


def test_a_vertical_flip_turns_boxes_upside_down():
    view = augment(painted(), zoom=(1, 1), flip=0, flip_vertical=1)
    np.testing.assert_allclose(view.xyxy[0], [10, 96 - 70 * 0.48, 40, 96 - 20 * 0.48])


def test_crops_favour_a_rare_class():
    lopsided = replace(painted(), xyxy=BOXES[[0] * 20 + [2]], labels=np.array([0] * 20 + [2]))

    def shown(rare):
        views = (augment(lopsided, seed, zoom=(3, 3), rare=rare) for seed in range(60))
        return sum(2 in view.labels for view in views)

    assert shown(0) < 15 and 22 < shown(1) < 40


def test_mixing_grows_with_the_epochs():
    settings = Augmentation(mosaic=0.8, mixup=0.4, ramp=(10, 30))
    assert [settings.at(epoch).mosaic for epoch in (0, 10, 20, 30, 99)] == [0, 0, 0.4, 0.8, 0.8]
    assert settings.at(20).mixup == 0.2


def test_ignored_regions_follow_the_image_and_are_not_objects():
    for seed in range(20):
        sample = replace(painted(ignored=BOXES[2]), xyxy=BOXES[1:], labels=np.array([1, 2]))
        view = augment(sample, seed, zoom=(0.4, 0.5), turn=0.5, flip_vertical=0.5)
        assert sorted(view.labels) == [1, 2]
        np.testing.assert_allclose(view.ignored_xyxy, view.xyxy[view.labels == 2])


def test_mixup_keeps_both_images_objects():
    view = augment(painted(), partner=painted(shift=15), mixup=1, zoom=(1, 1))
    assert sorted(view.labels) == [0, 0, 1, 1, 2, 2]
    assert set(view.pixels.unique().tolist()) >= {0, 127, 254}


def test_copy_paste_brings_pixels_with_labels_and_hides_nothing():
    lone = Sample("s", painted().image, 320, 200, BOXES[:1], np.array([0]))
    view = augment(lone, partner=painted(shift=15), copy_paste=1, zoom=(1, 1), flip=0)
    assert sorted(view.labels) == [0, 1, 2]
    left, top = view.xyxy[view.labels == 1][0, :2].astype(int)
    assert view.pixels[1, top + 2, left + 2] == 255


def test_ignored_regions_can_be_painted_out():
    view = augment(painted(ignored=[100.0, 140, 200, 200]), zoom=(1, 1), flip=0, blank_ignored=True)
    assert (view.pixels[:, 70:, 52:98] == GREY).all()


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers(1, 9), min_size=1, max_size=30), st.integers(0, 99))
def test_every_sample_comes_once_an_epoch_from_few_shards_at_a_time(sizes, seed):
    order, total = SampleOrder(sizes, seed), sum(sizes)
    stream = [order[position] for position in range(2 * total)]
    assert sorted(stream[:total]) == sorted(stream[total:]) == list(range(total))
    assert total < 12 or stream[:total] != stream[total:]
    backwards = SampleOrder(sizes, seed)
    assert [backwards[position] for position in reversed(range(2 * total))] == stream[::-1]
    assert len(set(np.cumsum(sizes).searchsorted(order.window(0), "right"))) <= WINDOW


@pytest.fixture
def batches():
    many = Sample("many", painted().image, 320, 200, BOXES.repeat(300, 0), np.zeros(900, int))
    mixing = Augmentation(zoom=(1, 1), mosaic=0.5, mixup=0.5, ramp=(0, 0))
    return Batches([painted(), many, painted(shift=9)], SampleOrder([3], 0), SIZE, mixing, 8)


def test_a_batch_is_the_same_however_it_is_shared_out(batches):
    whole, half = batches[Request(range(6))], batches[Request(range(3, 6))]
    for ours, theirs in zip((tensor[3:] for tensor in whole), half, strict=True):
        assert torch.equal(ours[tuple(map(slice, theirs.shape))], theirs)


def test_mixing_decodes_each_image_once(batches):
    with patch("mcg.data.loading.augment_group.load_pixels", side_effect=load_pixels) as decode:
        batches[Request(range(2 * GROUP))]
    assert decode.call_count == 2 * GROUP


def test_no_object_is_dropped_to_fit_a_shape(batches):
    batch = batches[Request(range(3), unmixed=True)]
    assert sorted(batch.counts.tolist()) == [3, 3, 900] and batch.labels.shape == (3, 1024)
    assert (batch.cxcywh[..., 2] > 0).sum() == 906


def test_colour_jitter_is_brightness_then_saturation(batches):
    from torchvision.transforms.v2 import functional as F

    batch = replace(batches, augmentation=PLAIN)[Request(range(1))]
    brightness = batch.colour[0, 0].sum()
    saturation = (batch.colour[0, 0, 0] - batch.colour[0, 1, 0]) / brightness
    batch.pixels.random_(80, 140)
    plain = batch.pixels.permute(0, 3, 1, 2) / 255
    expected = F.adjust_saturation(F.adjust_brightness(plain, brightness), saturation)
    torch.testing.assert_close(batch.images(), expected, atol=1e-3, rtol=0)
