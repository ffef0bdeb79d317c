import json
import os
from dataclasses import replace

import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mcg.data.scenes import write_scenes
from mcg.data.shards.pack import pack
from mcg.model.weights import Weights
from mcg.train.checkpoints import FORMAT
from mcg.train.job import train
from mcg.train.options import Options
from mcg.train.recipe import load_recipe
from mcg.train.run_folder import RunFolder
from tests.train.ranks import on_ranks
from tests.train.runs import STEPS, needs_deepspeed

ZERO_2 = ("--engine", "deepspeed", "--zero", 2)


@pytest.mark.parametrize(
    ("ranks", "workers", "options"),
    [
        (1, 2, ()),
        (2, 0, ("--sync-norm", "off")),
        (2, 2, ()),
        (3, 0, ()),  # shares of 1, 1 and 2 images
        pytest.param(2, 0, ZERO_2, marks=needs_deepspeed),
    ],
)
def test_resuming_in_mid_epoch_changes_no_bit(run, unbroken, ranks, workers, options):
    run.train(*options, "--stop-at", 3, "--workers", workers, ranks=ranks).succeeded()
    assert run.step == 3  # 12 images, of an epoch of 11
    assert "Resuming at step 3" in run.train(*options, ranks=ranks).succeeded().output
    run.assert_same_as(unbroken(*options, ranks=ranks))


def test_steps_that_are_taken_again_are_logged_once(run):
    run.train("--checkpoint-minutes", 0, "--stop-at", 2).succeeded()
    run.checkpoints[0].unlink()
    run.train("--stop-at", 3).succeeded()
    board = EventAccumulator(str(run.out / "tensorboard")).Reload()
    assert [event.step for event in board.Scalars("loss")] == [1, 2, 3]
    assert [(e.step, pytest.approx(e.value)) for e in board.Scalars("loss")] == run.logged("loss")


def pixel_sums(_step, _rank, batch):
    return batch.pixels.sum((1, 2, 3)).tolist()


@needs_deepspeed
def test_a_run_goes_on_under_another_world_size_and_engine(run, unbroken):
    legs = [(1, ("--stop-at", 2)), (2, ("--stop-at", 3, *ZERO_2)), (1, ("--stop-at", 4, *ZERO_2))]
    for ranks, options in [*legs, (2, ())]:
        run.train(*options, ranks=ranks).succeeded()
    expected = unbroken()
    assert dict(run.logged("loss")) == pytest.approx(dict(expected.logged("loss")), rel=0.01)
    assert {k: t.shape for k, t in run.state.items()} == {
        k: t.shape for k, t in expected.state.items()
    }
    assert {t.item() for key, t in run.state.items() if key.endswith("/steps")} == {STEPS}
    assert Weights.load(run.out).model.config == Weights.load(expected.out).model.config


def test_ranks_share_out_the_images_of_one_process(run):
    def seen(ranks):
        other = replace(run, out=run.out / str(ranks))
        taken = other.train("--stop-at", 3, ranks=ranks, before_step=pixel_sums).succeeded().results
        return [[image for share in step for image in share] for step in zip(*taken, strict=True)]

    assert seen(3) == seen(1)


def train_in_legs(run, legs):
    return [train(run.data, run.out, load_recipe(run.recipe), options) for options in legs]


def test_one_job_can_train_several_times(run, unbroken):
    legs = [Options("cpu", log_every=1, stop_at=step) for step in (2, None, None)]
    assert on_ranks(2, train_in_legs, run, legs) == [[False, True, True]] * 2
    run.assert_same_as(unbroken(ranks=2))


def test_ranks_agree_on_the_end_of_a_timed_run(run):
    run.train("--minutes", 0.02, ranks=2).succeeded()
    *earlier, (_, last) = run.logged("seconds")
    assert RunFolder(run.out).finished and all(seconds < 1.2 for _, seconds in earlier)
    assert last >= 1.2


def test_loose_files_are_packed_once(run, tiny_data):
    run.data = tiny_data / "raw"
    run.train("--stop-at", 1).succeeded()
    packed = {path: time for path, time in run.files().items() if path.parent.name == "shards"}
    run.train("--stop-at", 2).succeeded()
    assert run.step == 2 and packed and packed.items() <= run.files().items()


def test_a_command_that_differs_is_refused_with_the_difference(run, tmp_path):
    run.train("--stop-at", 1).succeeded()
    before = run.files()
    run.train("--model", "r18", "--size", 96, ranks=2).refused(
        "model was mcg-nano, now r18", "size was 64, now 96"
    )
    write_scenes(tmp_path / "other", {"train": 11, "val": 5}, seed=1)
    other = pack(tmp_path / "other", tmp_path / "packed").path
    replace(run, data=other).train().refused(f"the data is not what {run.data} held")
    assert run.files() == before


def test_a_finished_run_is_never_touched(unbroken):
    run = unbroken()
    before = run.files()
    assert "finished already" in run.train(ranks=2).succeeded().output
    run.train("--steps", STEPS - 1).refused("finished run", f"steps was {STEPS}")
    assert run.files() == before


def test_a_folder_of_other_files_is_never_touched(run):
    (run.out / "shards").mkdir(parents=True)
    (run.out / "shards" / "precious.tar").touch()
    (run.out / "run.json").write_text(json.dumps({"of": "another program"}))
    before = run.files()
    run.train().refused("holds other files")
    assert run.files() == before


def test_two_jobs_cannot_write_one_folder(run):
    with RunFolder(run.out).locked():
        run.train(ranks=2).refused("another job is writing this run")
    run.train("--stop-at", 1).succeeded()


def test_a_checkpoint_of_a_newer_format_is_refused(run):
    run.train("--stop-at", 1).succeeded()
    replace(FORMAT, version=FORMAT.version + 1).write(run.checkpoints[0], {}, {})
    run.train().refused("newer mcg")


class Payload:
    def __init__(self, folder):
        self.folder = folder

    def __reduce__(self):
        return os.rmdir, (str(self.folder),)


def test_a_pickle_in_place_of_a_checkpoint_is_not_run(run, tmp_path):
    run.train("--stop-at", 1).succeeded()
    (tmp_path / "canary").mkdir()
    torch.save(Payload(tmp_path / "canary"), run.checkpoints[0])
    run.train().refused("no checkpoint is whole")
    assert (tmp_path / "canary").exists()
