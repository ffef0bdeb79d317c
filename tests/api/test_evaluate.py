import json
from dataclasses import replace

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image

import mcg
from mcg.api.statistics import stats
from mcg.data import fingerprints
from mcg.data.dataset import open_dataset
from mcg.data.scenes import CLASSES
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.model.heads import Predictions
from mcg.model.weights import Weights
from tests.api.own_labels import write_own_labels
from tests.data.writers import write
from tests.infer.stand_in import StandIn, exact_detector, exact_weights, painted
from tests.model.helpers import trained_like


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """Weights whose threshold keeps some of their hits, and their data."""
    folder = tmp_path_factory.mktemp("case")
    weights = Weights(trained_like("mcg-nano", classes=3), Size(64, 64), CLASSES, (1, 2, 3))
    weights.save(path := folder / "w.safetensors")
    data = write_own_labels(folder / "data", path)
    scores = mcg.Detector(weights, device="cpu")(data / "val/00001.jpg", threshold=0).scores
    replace(weights, threshold=float(np.mean(scores[2:4]))).save(path)
    return data, path


def test_the_call_gives_the_commands_numbers(case, cli):
    data, weights = case
    printed = json.loads(cli("eval", "--data", data, "--weights", weights, "--json")[1])
    assert printed["AP"] > 30 and printed["about"]["Model"].startswith("mcg-nano: ")
    assert mcg.evaluate(data, weights).to_json() == printed
    assert mcg.evaluate(data, mcg.Detector.load(weights)).metrics["AP"] == printed["AP"]
    small, large = mcg.compare(data, [weights, weights], sizes=[64, 96])
    assert small.metrics["AP"] == printed["AP"] > large.metrics["AP"]


def test_precision_and_recall_are_at_the_weights_own_threshold(case, cli):
    data, weights = case
    own = mcg.evaluate(data, weights)
    assert own.scores.threshold == Weights.load(weights).threshold
    assert "best F1" not in str(own)
    options = "eval", "--data", data, "--weights", weights, "--json", "--threshold"
    everything = json.loads(cli(*options, 0)[1])
    assert 0 < own.metrics["recall"] < everything["recall"]
    assert own.metrics["precision"] > everything["precision"]
    assert own.metrics["AP"] == everything["AP"]
    assert cli(*options, 50)[0] == 2


def painted_data(root, names, wrong=()):
    """Four images of two objects. In the `wrong` ones, the labels lie beside them."""
    for at in range(4):
        boxes = [(8 + at, 8, 40 + at, 40), (64, 64 + at, 96, 96 + at)]
        centres = (np.array(boxes)[:, :2] + 16 + 24 * (at in wrong)) / 128
        rows = (f"{label} {x} {y} 0.25 0.25\n" for label, (x, y) in enumerate(centres))
        write(root / f"{at}.txt", "".join(rows))
        Image.fromarray(painted(128, 128, boxes, [0, 1])).save(root / f"{at}.png")
    return write(root / "classes.txt", "\n".join(names)).parent


def test_a_mapping_scores_a_model_on_other_names(tmp_path):
    data, detector = painted_data(tmp_path, ["car", "van"]), exact_detector()
    for classes, ap in ("orange=car,pink=van", 100), ("orange=van,pink=car", 0):
        assert mcg.evaluate(data, detector, classes=classes).metrics["AP"] == pytest.approx(ap)


def test_weights_and_results_are_compared_on_what_was_not_trained_on(tmp_path, monkeypatch):
    monkeypatch.setattr("mcg.infer.detector.Runner", lambda *_: StandIn(300))
    data = painted_data(tmp_path / "val", ["orange", "pink"], wrong=[0, 2])
    known = fingerprints.fingerprints(open_dataset(data).split("val"))[[0, 2]]
    exact_weights(trained_on=fingerprints.encode(known)).save(weights := tmp_path / "w.safetensors")
    mcg.predict(weights, data, results := tmp_path / "results", "yolo", draw=False)
    for one in mcg.compare(data, [weights, results]):
        assert (one.scores.images, one.metrics["AP"]) == (2, pytest.approx(100))
    for one in mcg.compare(data, [weights, results], include_trained=True):
        assert one.scores.images == 4 and 0 < one.metrics["AP"] < 51


def test_a_misspelt_choice_is_refused(tmp_path):
    with pytest.raises(UserError, match="--protocol voc: give one of coco, visdrone"):
        mcg.evaluate(painted_data(tmp_path, ["orange", "pink"]), exact_detector(), protocol="voc")


def test_merged_classes_suppress_each_other(tmp_path):
    data, detector = painted_data(tmp_path, ["orange", "pink"]), exact_detector(nms_iou=0.5)

    def twice(pixels, runner=detector.runner):
        """Each object again, a little aside and as the other class."""
        logits, cxcywh = (part[:, :2] for part in runner(pixels))
        both = torch.cat([logits, logits.flip(2) - 1], 1), torch.cat([cxcywh, cxcywh + 0.01], 1)
        return Predictions(*both)

    detector.runner = twice
    assert mcg.evaluate(data, detector).metrics["precision"] == 50
    assert mcg.evaluate(data, detector, classes="orange=x,pink=x").metrics["precision"] == 100


def test_the_advice_to_choose_bands_can_be_followed(cli, tmp_path, monkeypatch):
    monkeypatch.setattr("mcg.infer.detector.Runner", lambda *_: StandIn(300))
    data = painted_data(tmp_path / "val", ["orange", "pink"])
    for file in data.glob("*.png"):
        bands = np.array(Image.open(file))[..., [1, 1, 2, 1, 0]]
        file = file.rename(file.with_suffix(".tif"))
        tifffile.imwrite(file, bands, photometric="minisblack", planarconfig="contig")
    exact_weights().save(weights := tmp_path / "w.safetensors")
    command = "eval", "--data", data, "--weights", weights, "--json"
    assert "--bands 3,2,1" in cli(*command)[2]
    assert json.loads(cli(*command, "--bands", "5,4,3")[1])["AP"] == pytest.approx(100)
    assert stats(data, bands=(5, 4, 3)).to_json()["splits"]["val"]["boxes"] == 8
