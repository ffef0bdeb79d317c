import json

from PIL import Image

from mcg import ops
from mcg.data.dataset import open_dataset
from mcg.eval.score import score
from mcg.infer.detector import Detector
from mcg.model.weights import Weights


def test_the_demo_learns_and_the_default_path_scores_as_the_reference_does(cli, tmp_path):
    status, out, _ = cli("demo", "--out", tmp_path, "--steps", 250)
    assert status == 0 and "unseen scenes" in out
    pictures = list((tmp_path / "detections/pictures").iterdir())
    assert len(pictures) == 8 and Image.open(pictures[0]).width >= 512

    data = "--data", tmp_path / "shards", "--split", "test"
    scores = json.loads(cli("eval", "--weights", tmp_path / "run", *data, "--json")[1])
    assert scores["AP50"] >= 50

    plain = Detector.load(tmp_path / "run", device="cpu")
    plain.runner.model = Weights.load(tmp_path / "run").model  # unfolded, in float32
    split = open_dataset(tmp_path / "shards").split("test")
    with ops.reference_ops():
        reference = score(split, list(plain.candidates(split)), plain.classes)
    assert abs(scores["AP"] - reference.metrics["AP"]) <= 0.1
