"""Decoding and painting inputs, in a worker and on the device."""

import io
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from mcg.data.batches import Batches, Request
from mcg.data.loading.augmentation import Augmentation
from mcg.data.loading.order import StreamOrder
from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.images.decode import load_image
from mcg.images.pixels import load_pixels

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]
EVERYTHING = Augmentation(
    turn=0.3, flip_vertical=0.5, mosaic=0.7, mixup=0.5, copy_paste=0.5, ramp=(0, 0)
)


def encoded(seed, size=(150, 110), kind="JPEG", mode="RGB", **options):
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 7, 3), np.uint8)
    image = Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC).convert(mode)
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


@pytest.fixture
def batches():
    xyxy, labels = np.array([[10.0, 20, 30, 40]]), np.zeros(1, np.int64)
    kinds = ["PNG", *["JPEG"] * 15]
    samples = [
        Sample(str(n), encoded(n, kind=kind), 150, 110, xyxy + 4 * n, labels)
        for n, kind in enumerate(kinds)
    ]
    return Batches(samples, StreamOrder([16], 0, 16), Size(96, 128), EVERYTHING, 8)


@pytest.mark.parametrize("device", DEVICES)
def test_the_device_paints_what_a_worker_would(batches, device):
    request = Request(range(16))
    unpainted = pickle.loads(pickle.dumps(replace(batches, for_gpu=True)[request]))
    assert 0 < sum(isinstance(one, torch.Tensor) for one in unpainted.inputs) <= 8  # the PNG's
    unpainted = unpainted.pin_memory() if device == "cuda" else unpainted
    ours, expected = unpainted.to(torch.device(device)), batches[request]
    torch.testing.assert_close([t.cpu() for t in ours[1:]], list(expected[1:]), rtol=0, atol=0)
    errors = (ours.pixels.cpu().float() - expected.pixels).abs().mean((1, 2, 3))
    assert errors.max() <= (3 if device == "cuda" else 0)  # nvJPEG does not smooth the chroma


@pytest.mark.parametrize("device", DEVICES)
def test_an_image_that_the_device_cannot_decode_is_named(batches, device):
    sample = batches.split[3]
    batches.split[:] = [replace(sample, image=sample.image[:-200], stored_at="a.tar, key 3")] * 16
    with pytest.raises(UserError, match=r"a\.tar, key 3: cannot be decoded"):
        replace(batches, for_gpu=True)[Request(range(2))].to(torch.device(device))


@pytest.mark.parametrize("at_least", [(500, 500), (101, 60), (100, 60), (45, 30), (1, 1)])
@pytest.mark.parametrize(
    "options", [{}, {"mode": "L"}, {"mode": "CMYK"}, {"progressive": True}, {"subsampling": 0}]
)
def test_the_quick_decoder_gives_pillows_pixels(at_least, options):
    content = encoded(0, (201, 123), **options)
    expected = np.array(load_image(content, at_least=at_least))
    assert np.array_equal(load_pixels(content, "a", at_least).permute(1, 2, 0), expected)
