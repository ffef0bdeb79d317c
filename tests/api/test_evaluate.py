import json
from dataclasses import replace

import numpy as np
import pytest

import mcg
from mcg.data.scenes import CLASSES
from mcg.geometry.size import Size
from mcg.model.weights import Weights
from tests.api.own_labels import write_own_labels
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
