"""Seeded labels and detections, made to meet the protocols' edges often."""

import numpy as np
from PIL import Image

from mcg.data.formats.visdrone import CLASSES
from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.eval.tables import rank_in_group
from mcg.geometry.boxes import xywh_to_xyxy, xyxy_to_xywh

WIDTH, HEIGHT = 240, 160


def sample(name, xywh=(), labels=(), **extra):
    return Sample(name, b"", WIDTH, HEIGHT, xyxy(xywh), np.array(labels, np.int64), **extra)


def detections(xywh=(), scores=(), labels=(), classes=CLASSES):
    return Detections(xyxy(xywh), np.array(scores, float), np.array(labels, np.int64), classes)


def perfect(samples, classes=CLASSES):
    return [Detections(s.xyxy, np.ones(len(s.labels)), s.labels, classes) for s in samples]


def xyxy(xywh):
    return xywh_to_xyxy(np.array(xywh, float).reshape(-1, 4))


def random_case(seed, images=4, most=40, extras=True):
    """Boxes on a coarse grid and scores of few values, so that IoUs, areas and scores tie.

    `extras` adds crowd boxes, stated areas and image ids, which VisDrone's layout cannot hold.
    """
    rng = np.random.default_rng(seed)

    def boxes(count):
        corners = rng.integers(0, 12, (count, 2)) * rng.choice([2, 12])
        return np.hstack([corners, rng.choice([4, 8, 10, 20, 32, 40, 96, 100], (count, 2))])

    samples, found = [], []
    for number in rng.permutation(images):
        truth, crowds = boxes(rng.integers(0, 14)), boxes(rng.integers(0, 3) * extras)
        labels = rng.integers(0, 3, len(truth))
        stated = rng.choice([9.0, 32**2, 2000, 96**2, 2e4], len(truth))
        samples.append(
            sample(
                f"image{number}",
                truth,
                labels,
                ignored_xyxy=xyxy(boxes(rng.integers(0, 4))),
                crowd_xyxy=xyxy(crowds),
                crowd_labels=rng.integers(0, 3, len(crowds)),
                areas=stated if extras and rng.random() < 0.5 else None,
                image_id=int(number * 7 % 11) if extras else None,
            )
        )
        pool, pool_labels = np.vstack([truth, boxes(3)]), np.append(labels, [0, 1, 3])
        picks = rng.integers(0, len(pool), rng.integers(0, most))
        moved = pool[picks] + rng.choice([0, 0, 0, 1, -1, 2, -4, 0.5, 0.37], (len(picks), 4))
        guesses = np.where(rng.random(len(picks)) < 0.8, pool_labels[picks], 0)
        found.append(detections(moved, rng.integers(1, 20, len(picks)) / 20, guesses))
    return samples, found


def items(samples, found):
    return [(s.name, (s.width, s.height), one) for s, one in zip(samples, found, strict=True)]


def write_visdrone(root, samples):
    """The samples in VisDrone's layout, on blank images."""
    for folder in ("images", "annotations"):
        (root / folder).mkdir(parents=True)
    for one in samples:
        Image.new("L", (one.width, one.height), 90).save(root / "images" / f"{one.name}.jpg")
        rows = [[*box, 1, k + 1] for box, k in zip(xyxy_to_xywh(one.xyxy), one.labels, strict=True)]
        rows += [[*box, 0, 0] for box in xyxy_to_xywh(one.ignored_xyxy)]
        text = "".join(",".join(f"{value:g}" for value in row) + ",0,0\n" for row in rows)
        (root / "annotations" / f"{one.name}.txt").write_text(text)
    return root


def plausible(samples, seed=0, count=300, noise=0.12):
    """A detector's best `count` guesses: near copies of objects, the closer the surer, and junk."""
    rng = np.random.default_rng(seed)
    found = []
    for one in samples:
        junk = np.hstack(
            [rng.random((40, 2)) * (one.width, one.height), rng.uniform(8, 60, (40, 2))]
        )
        pool = np.vstack([xyxy_to_xywh(one.xyxy), junk])
        picks = rng.integers(0, len(pool), count)
        error = rng.normal(0, noise, (count, 4))
        boxes = np.abs(pool[picks] + error * np.tile(pool[picks, 2:], 2))
        labels = np.append(one.labels, rng.integers(0, 10, 40))[picks]
        labels = np.where(rng.random(count) < 0.1, (labels + 1) % 10, labels)
        sure = (picks < len(one.labels)) & (rank_in_group(picks) == 0)
        scores = rng.beta(np.where(sure, 5, 1), 4) * np.exp(-np.abs(error).mean(1))
        found.append(detections(boxes, scores, labels))
    return found
