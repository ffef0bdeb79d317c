import json
import time
from unittest.mock import patch

import psutil
import pytest

from mcg.data.batches import Batches
from mcg.data.scenes import write_scenes
from mcg.train.loop import Loop
from mcg.train.trainer import Trainer


def test_a_timed_run_keeps_its_warm_up_when_the_first_step_is_slow(cli, run):
    step, rates = Trainer.step, []

    def slow_at_first(trainer, batch, schedule):
        time.sleep(0 if rates else 1.5)
        rates.append(float(schedule[0]))
        return step(trainer, batch, schedule)

    with patch.object(Trainer, "step", slow_at_first):
        assert cli("train", *run.arguments("--minutes", 0.02))[0] == 0
    assert rates[1] == pytest.approx(2 * rates[0], rel=0.01)


def test_a_lengthened_run_goes_on_validating(cli, run):
    cli("train", *run.arguments("--steps", 4, "--stop-at", 3, "--batch", 11))
    with patch.object(Loop, "_validate", autospec=True, side_effect=Loop._validate) as validate:
        cli("train", *run.arguments("--steps", 10, "--stop-at", 6, "--batch", 11))
    assert validate.call_count == 3


def test_a_fault_in_a_loader_worker_leaves_no_worker_behind(cli, run):
    before = set(psutil.Process().children())
    with patch.object(Batches, "_batch", side_effect=ValueError), pytest.raises(ValueError):
        cli("train", *run.arguments("--workers", 1))
    assert not psutil.wait_procs(set(psutil.Process().children()) - before, timeout=10)[1]


def test_data_without_objects_is_refused(cli, run, tmp_path):
    write_scenes(tmp_path / "empty", {"train": 2, "val": 2})
    labels = tmp_path / "empty/train/_annotations.coco.json"
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"annotations": []}))
    run.data = tmp_path / "empty"
    status, _, error = cli("train", *run.arguments())
    assert status == 2 and "no labelled object" in error


@pytest.mark.parametrize("option", [("--device", "xla"), ("--seed", 2**64)])
def test_odd_options_get_a_message(cli, run, option):
    status, _, error = cli("train", *run.arguments(*option))
    assert status == 2 and str(option[1]) in error and not run.out.exists()
