"""What each output and source of `predict` costs the host, with the network taken out."""

from itertools import count

import av
import numpy as np
import pytest
import torch
from PIL import Image

from mcg import Detector, predict
from mcg.geometry.size import Size
from mcg.model.heads import Predictions
from mcg.model.weights import Weights
from tests.benchmarks.test_predict import OBJECTS, photos
from tests.model.helpers import trained_like


@pytest.fixture
def run(tmp_path):
    weights = Weights(
        trained_like("mcg-nano"), Size(384, 640), tuple("abcdefghij"), tuple(range(10))
    )
    detector, runs = Detector(weights, device="cpu"), count()
    logits, cxcywh = torch.full((1, 300, 10), -9.0), torch.full((1, 300, 4), 0.02)
    logits[:, :OBJECTS, 0] = 2
    cxcywh[..., :2] = torch.rand(300, 2, generator=torch.Generator().manual_seed(0))
    detector.runner = lambda x: Predictions(*(t.expand(len(x), -1, -1) for t in (logits, cxcywh)))

    def call(source, **options):
        return predict(detector, source, tmp_path / str(next(runs)), **{"draw": False} | options)

    return call


@pytest.mark.parametrize("number", [1, 30])
@pytest.mark.parametrize("output", ["csv", "coco", "yolo", "voc"])
def test_tables_and_labels(race, run, tmp_path, output, number):
    images = photos(tmp_path / "photos", number)
    options = {"format" if output == "csv" else "as_labels": output}
    race(lambda: run(images, **options), {"text results": lambda: run(images)}, floor=0.5)
    assert run(images, **options).totals["a"] == OBJECTS * number


@pytest.mark.parametrize(("width", "frames"), [(640, 10), (1920, 30)])
@pytest.mark.parametrize(("job", "floor"), [("every", 0.8), ("draw", 0.1), ("count", 0.07)])
def test_video(race, run, tmp_path, job, floor, width, frames):
    (path,) = photos(tmp_path / "photos", 1).values()
    pixels = np.array(Image.open(path).resize((width, width * 9 // 16)))
    with av.open(source := tmp_path / "a.mp4", "w") as container:
        stream = container.add_stream("libx264", 30, width=width, height=len(pixels))
        for _ in range(frames):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode(None))
    regions = {"lines": [(0, 99, width, 99)], "zones": [(0, 0, 300, 300)]}
    options = {"every": {"every": 5}, "draw": {"draw": True}, "count": regions}[job]
    race(lambda: run(source, **options), {"text results": lambda: run(source)}, floor)
    assert run(source, **options).frames == frames // options.get("every", 1)
