"""An exact stand-in for the network, which finds the red rectangles that `painted` draws."""

import numpy as np
import torch
from scipy import ndimage

from mcg import Detector, build_model
from mcg.geometry.size import Size
from mcg.model.heads import Predictions
from mcg.model.weights import Weights

GROUND = 114
SOLID = 230  # the least red inside an object


def painted(width, height, xyxy, labels=None):
    pixels = np.full((height, width, 3), GROUND, np.uint8)
    for number, (left, top, right, bottom) in enumerate(xyxy):
        pixels[top:bottom, left:right] = 254, GROUND, 0 if labels is None else 254 * labels[number]
    return pixels


def scattered(width, height, cell, seed=0):
    """A box of random size and place in each cell, and their labels."""
    rng = np.random.default_rng(seed)
    cells = np.mgrid[: width // cell, : height // cell].reshape(2, -1).T * cell
    sides = rng.integers(4, cell - 2, cells.shape)
    corners = cells + rng.integers(0, cell - 2 - sides)
    return np.hstack([corners, corners + sides]), rng.integers(2, size=len(cells))


class StandIn:
    """Like the network, it has only so many queries, and misses what is under three pixels."""

    def __init__(self, queries):
        self.queries, self.batches = queries, []

    def __call__(self, pixels):
        self.batches.append(len(pixels))
        logits = torch.full((len(pixels), self.queries, 2), -9.0)
        cxcywh = torch.full((len(pixels), self.queries, 4), 0.5)
        height, width = pixels.shape[1:3]
        for image, one in enumerate(pixels.cpu().numpy()):
            spans = ndimage.find_objects(ndimage.label(one[..., 0] > 184)[0])
            spans = [span for span in spans if min(one[span].shape[:2]) >= 3]
            spans = [span for span in spans if one[span][1:-1, 1:-1, 0].min() > SOLID]  # not a blur
            for query, (y, x) in enumerate(spans[: self.queries]):
                box = (x.start + x.stop) / 2, (y.start + y.stop) / 2, *one[y, x].shape[1::-1]
                cxcywh[image, query] = torch.tensor(box) / torch.tensor([width, height] * 2)
                logits[image, query, int(one[y, x, 2].mean() > GROUND)] = 3
        return Predictions(logits.to(pixels.device), cxcywh.to(pixels.device))


def exact_weights(size="128", **card):
    model = build_model("mcg-nano", classes=2).eval()
    return Weights(model, Size.parse(size), ("orange", "pink"), (3, 7), **card)


def exact_detector(tile=None, queries=300, size="128", **card):
    detector = Detector(exact_weights(size, **card), device="cpu", tile=tile)
    detector.runner = StandIn(queries)
    return detector


def assert_finds(found, xyxy, labels=None, tolerance=0.01):
    """Each object once, and nothing else."""
    assert len(found) == len(xyxy)
    distance = abs(found.xyxy[:, None] - np.asarray(xyxy)).max(2)
    assert distance.min(0).max() <= tolerance
    assert labels is None or found.labels[distance.argmin(0)].tolist() == list(labels)
