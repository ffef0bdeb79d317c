import json

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import mcg
from mcg.errors import UserError
from mcg.train.options import Options
from tests.api.settings import NANO


def train_in_two_jobs(data, out, *loggers):
    for stop_at in (2, None):
        options = Options(log_every=1, stop_at=stop_at)
        run = mcg.fit(data, out, steps=3, loggers=loggers, options=options, **NANO)
    return run


def losses(run):
    return [(record["step"], record["loss"]) for record in run.history if "loss" in record]


def test_tensorboard_has_the_curves_each_classs_ap_and_pictures(first):
    board = EventAccumulator(str(first.path / "tensorboard")).Reload()
    assert {event.step: event.value for event in board.Scalars("loss")} == pytest.approx(
        dict(losses(first))
    )
    assert "AP/car" in board.Tags()["scalars"] and len(board.Tags()["images"]) == 4


def test_mlflow_follows_a_resumed_run_as_one(data, tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.chdir(tmp_path)
    client = pytest.importorskip("mlflow").MlflowClient()
    run = train_in_two_jobs(data, tmp_path / "run", "mlflow")
    (logged,) = client.search_runs([client.get_experiment_by_name("mcg").experiment_id])
    history = client.get_metric_history(logged.info.run_id, "loss")
    assert sorted((one.step, one.value) for one in history) == losses(run)
    assert logged.data.params["model"] == "mcg-nano" and "AP/car" in logged.data.metrics
    assert logged.info.status == "FINISHED" and len(list(tmp_path.glob("mlruns/**/*.jpg"))) == 4


def test_any_class_name_is_a_key_that_mlflow_takes(monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    entities = pytest.importorskip("mlflow.utils.validation")
    from mcg.train.loggers.mlflow import _key

    keys = {_key(f"AP/{name}") for name in ("car (1)", "car [1]", "..", "a//b", "车", "x" * 300)}
    assert len(keys) == 6
    for key in keys:
        entities._validate_metric(key, 1.0, 0, 0)


def test_wandb_follows_a_resumed_run_offline(data, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for folder in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{folder}_DIR", str(tmp_path / folder))
    monkeypatch.setattr("sys.argv", ["mcg", "--data", "https://user:hunter2@example.invalid"])
    wandb = pytest.importorskip("wandb")
    try:
        run = train_in_two_jobs(data, tmp_path / "run", "wandb")
    finally:
        wandb.teardown()
    files = list(run.path.glob("wandb/offline-run-*/*.wandb"))
    assert len({file.name for file in files}) == 1  # one id, under which they are synced
    stored = b"".join(file.read_bytes() for file in files)
    assert all(json.dumps(loss).encode() in stored for _, loss in losses(run))
    assert b"AP/car" in stored and b"mcg-nano" in stored and b"hunter2" not in stored
    assert len(list(run.path.glob("wandb/offline-run-*/files/media/**/*.jpg"))) == 4


class Down:
    """A tracker that fails at the call of this name."""

    def __init__(self, failing):
        self.failing = failing

    def __getattr__(self, name):
        def call(*_):
            if name == self.failing:
                raise ConnectionError("the server is down")

        return call


def test_a_tracker_must_start_but_cannot_end_a_run(data, tmp_path, capsys):
    with pytest.raises(UserError, match="Down could not start: the server is down"):
        mcg.fit(data, tmp_path, steps=2, loggers=[Down("start")], **NANO)
    assert mcg.fit(data, tmp_path, steps=2, loggers=[Down("metrics")], **NANO).finished
    assert capsys.readouterr().err.count("training goes on without it") == 1
