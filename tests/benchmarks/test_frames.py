"""AP on frames of other shapes and sizes, against that of the same objects in the usual frames.

MCG_WEIGHTS names a model that was trained on visdrone-mini.
"""

import os
from dataclasses import replace
from itertools import product

import numpy as np
import pytest
from PIL import Image

from mcg import Detections, Detector
from mcg.data.dataset import open_dataset
from mcg.data.sample import Sample
from mcg.eval.score import score
from mcg.images.decode import load_image

pytestmark = pytest.mark.skipif("MCG_WEIGHTS" not in os.environ, reason="set MCG_WEIGHTS")

WIDTH, HEIGHT = USUAL = 1360, 765
FLOOR = 0.9
# The frame's size, and how many of its pixels one of the original takes.
FRAMES = {
    "portrait crop": (430, HEIGHT, 1),
    "portrait camera": (HEIGHT, WIDTH, 1),
    **{f"{n}x the ground": (round(n * WIDTH), round(n * HEIGHT), 1) for n in (1.5, 2, 3, 6)},
    **{f"{n}x the pixels": (WIDTH, HEIGHT, n) for n in (1.5, 2, 3, 6)},
}


@pytest.fixture(scope="module")
def detector():
    return Detector.load(os.environ["MCG_WEIGHTS"])


@pytest.fixture(scope="module")
def usual(request, detector):
    data = os.environ.get("MCG_SHARDS") or request.getfixturevalue("real_data") / "visdrone-mini"
    split = open_dataset(data).split("val")
    samples = []
    for sample in split[:108]:  # three frames of 6 × 6
        xyxy = sample.xyxy * WIDTH / sample.width
        samples.append(replace(sample, width=WIDTH, height=HEIGHT, xyxy=xyxy))
    return list(
        zip(samples, detector.candidates_in(detector.read(map(pixels, samples))), strict=True)
    )


def pixels(sample):
    return load_image(sample.image).resize(USUAL, Image.Resampling.BILINEAR)


def within(found, window):
    """The boxes that lie mostly in the window, cut to it, in its own pixels."""
    cut = found.xyxy.clip(np.tile(window[:2], 2), np.tile(window[2:], 2))
    left, whole = ((xyxy[:, 2:] - xyxy[:, :2]).prod(1) for xyxy in (cut, found.xyxy))
    return replace(found, xyxy=cut - np.tile(window[:2], 2))[left > whole / 2]


@pytest.mark.parametrize("name", FRAMES)
def test_ap_is_within_a_tenth_of_the_usual(benchmark, detector, usual, name):
    width, height, zoom = FRAMES[name]
    corners = list(product(range(0, width, WIDTH), range(0, height, HEIGHT)))
    truths, expected, found = [], [], []

    def run(group):
        frame, parts = Image.new("RGB", (width, height)), []
        for (x, y), (sample, boxes) in zip(corners, group, strict=True):
            shown = np.array([min(WIDTH, width - x), min(HEIGHT, height - y)])
            start = (USUAL - shown) // 2
            source = np.concatenate([start, start + shown])
            frame.paste(pixels(sample).crop(source.tolist()), (x, y))
            labels = Detections(sample.xyxy, sample.labels * 0.0, sample.labels, boxes.classes)
            labels = within(labels, source)
            truths.append(Sample(sample.name, b"", *shown, labels.xyxy, labels.labels))
            expected.append(within(boxes, source))
            parts.append(np.array([x, y, *(shown + np.array([x, y]))]))
        frame = frame.resize((round(zoom * width), round(zoom * height)), Image.Resampling.BILINEAR)
        (boxes,) = detector.candidates_in(detector.read([frame]))
        # Part by part, since the protocol counts only 100 boxes of a class in an image.
        found.extend(within(replace(boxes, xyxy=boxes.xyxy / zoom), part) for part in parts)

    usual = usual[:: round(zoom)]  # each of these frames takes many tiles
    groups = [usual[i : i + len(corners)] for i in range(0, len(usual), len(corners))]
    benchmark.pedantic(lambda: list(map(run, groups)))
    ap, usual_ap = (score(truths, one, detector.classes).metrics["AP"] for one in (found, expected))
    benchmark.extra_info.update(ap=ap, usual_ap=usual_ap)
    print(f"\n{name}: AP {ap:.2f}, against {usual_ap:.2f} in the usual frames")
    assert ap >= FLOOR * usual_ap
