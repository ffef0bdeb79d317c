import json
import shutil

import pytest
import torch

import mcg
from mcg.errors import UserError
from mcg.model.weights import Weights, read_weights
from mcg.train.options import Options
from tests.api.settings import NANO, SMALL
from tests.model.checkpoints import save_checkpoint


@pytest.fixture
def copy(first, tmp_path):
    return mcg.Run(shutil.copytree(first.path, tmp_path / "copy"))


@pytest.fixture
def script_ap(monkeypatch):
    """Makes validations give these values of AP, in order."""

    def script(*values):
        left, validate = list(values), mcg.train.loop.validate

        def scripted(*arguments):
            scores, *rest = validate(*arguments)
            scores.metrics["AP"] = left.pop(0)
            return scores, *rest

        monkeypatch.setattr("mcg.train.loop.validate", scripted)

    return script


def validations(run):
    return [(record["step"], record["AP"]) for record in run.history if "AP" in record]


def test_a_run_holds_its_weights_scores_and_history(first):
    assert first.finished and first.weights == first.path / "best.safetensors"
    assert first.scores["step"] == 3 and "AP/car" in first.scores
    assert [record["step"] for record in first.history if "loss" in record] == [1, 3]
    assert first.detector().size.width == 64 and first.recipe["model"] == "mcg-nano"
    about = json.loads((first.path / "scores.json").read_text())["about"]
    assert about["Model"].startswith("mcg-nano: ") and "1 × CPU" in about["Hardware"]
    assert "optimizer muon" in about["Recipe"] and "optimizer muon" in first.report.read_text()


def test_init_gives_its_model_size_and_queries_and_is_not_needed_to_resume(data, copy, tmp_path):
    settings = SMALL | {"init": copy.path, "steps": 2, "freeze": ["backbone", "encoder"]}
    assert not mcg.fit(data, tmp_path / "b", options=Options(stop_at=1), **settings).finished
    before, config, card = read_weights(copy.weights)
    shutil.rmtree(copy.path)
    after, *same = read_weights(mcg.fit(data, tmp_path / "b", **settings).weights)
    assert (same[0], same[1].size) == (config, card.size)
    moved = {name.split(".")[0] for name in before if not torch.equal(before[name], after[name])}
    assert moved == {"neck", "decoder"}


def test_a_checkpoint_gives_its_backbone_and_encoder_to_our_neck(data, tmp_path):
    save_checkpoint(saved := tmp_path / "saved")
    settings = {"init": saved, "steps": 1, "size": 64, "freeze": ["backbone", "encoder"]}
    ours = Weights.load(mcg.fit(data, tmp_path / "run", **settings, **SMALL).weights).model
    assert (ours.config.head, ours.config.context_guided) == ("p3", True)
    images = torch.rand(1, 3, 64, 64)
    maps = [one.encoder(one.backbone(images)[3]) for one in (ours, Weights.load(saved).model)]
    torch.testing.assert_close(*maps, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"freeze": ["backbone"]}, "random values"),
        ({"freeze": ["spine"]}, "Name backbone, encoder, neck, decoder"),
        ({"backbone": "resnet18"}, "Give timm/NAME"),
        ({"loggers": ["comet"]}, "no logger 'comet'"),
        ({"epoch": 3}, "no such setting"),
    ],
)
def test_mistakes_are_refused(data, tmp_path, settings, words):
    with pytest.raises(UserError, match=words):
        mcg.fit(data, tmp_path / "run", steps=1, **NANO | settings)


def test_a_finished_run_is_extended_with_its_curves_shards_and_best(data, tmp_path, script_ap):
    script_ap(9.0, 5.0)
    run = mcg.fit(data, tmp_path, steps=2, **NANO)
    history, best = run.history, run.weights.read_bytes()
    shards = {file: file.stat().st_mtime_ns for file in (tmp_path / "shards").iterdir()}
    mcg.fit(data, tmp_path, steps=4, **NANO)
    assert run.finished and run.history[: len(history)] == history
    assert validations(run) == [(2, 9), (4, 5)] and run.scores["step"] == 2
    assert run.weights.read_bytes() == best != (tmp_path / "last.safetensors").read_bytes()
    assert shards == {file: file.stat().st_mtime_ns for file in shards}


def test_a_run_stops_once_its_patience_is_spent(data, tmp_path, script_ap):
    script_ap(1.0, 2.0, 1.5)
    run = mcg.fit(data, tmp_path, epochs=100, patience=2, **NANO | {"batch": 11})
    assert run.finished and validations(run) == [(2, 1), (4, 2), (6, 1.5)]


def test_a_run_without_checkpoints_keeps_its_weights_and_log(data, copy, tmp_path):
    record = json.loads((copy.path / "run.json").read_text())
    (copy.path / "run.json").write_text(json.dumps(record | {"finished": False}))
    shutil.rmtree(copy.path / "checkpoints")
    before = copy.weights.read_bytes(), copy.history
    with pytest.raises(UserError, match=f"holds no checkpoint.*--init {copy.path}"):
        mcg.fit(data, copy.path, steps=3, **NANO)
    assert (copy.weights.read_bytes(), copy.history) == before


def test_init_is_not_advised_for_a_run_without_weights(data, tmp_path):
    mcg.fit(data, tmp_path, steps=3, options=Options(stop_at=1), **NANO)
    with pytest.raises(UserError, match=r"seed was 0, now 1\. Name another --out\.$"):
        mcg.fit(data, tmp_path, steps=3, seed=1, **NANO)
