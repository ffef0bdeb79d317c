import io
import json
from contextlib import redirect_stdout

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import box_iou

from mcg import ops
from mcg.cli import main
from mcg.data.dataset import open_dataset
from mcg.eval.score import score
from mcg.infer.detector import Detector
from mcg.model.folding.inference import Folded
from mcg.model.weights import Weights


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("demo")
    with redirect_stdout(io.StringIO()) as out:
        main(["demo", "--out", str(folder), "--steps", "250"])
    assert "unseen scenes" in out.getvalue()
    return folder


def test_the_demo_learns_and_the_default_path_scores_as_the_reference_does(cli, demo):
    pictures = list((demo / "detections/pictures").iterdir())
    assert len(pictures) == 8 and Image.open(pictures[0]).width >= 512

    data = "--data", demo / "shards", "--split", "test"
    scores = json.loads(cli("eval", "--weights", demo / "run", *data, "--json")[1])
    assert scores["AP50"] >= 50

    plain = Detector.load(demo / "run", device="cpu")
    plain.runner.model = Folded(Weights.load(demo / "run").model, torch.float32)  # not folded
    split = open_dataset(demo / "shards").split("test")
    with ops.reference_ops():
        reference = score(split, list(plain.candidates(split)), plain.classes)
    assert abs(scores["AP"] - reference.metrics["AP"]) <= 0.1


@pytest.mark.parametrize(("height", "width"), [(128, 384), (384, 128)])
def test_boxes_fit_at_another_input_size(demo, height, width):
    detector, fits = Detector.load(demo / "run", size=f"{height}x{width}", tile=0), []
    for sample in open_dataset(demo / "shards").split("test")[:10]:
        scene = np.array(Image.open(io.BytesIO(sample.image)))
        ground = np.broadcast_to(np.median(scene, (0, 1)), (height, width, 3)).astype(np.uint8)
        ground[:128, -128:] = scene
        found = detector(ground, threshold=0.2).xyxy - (width - 128, 0) * 2
        fits += box_iou(torch.tensor(sample.xyxy), torch.tensor(found)).amax(1).tolist()
    assert np.median(fits) > 0.8
