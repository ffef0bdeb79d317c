"""Every fault ends in recovery or in one message, never in a hang or a silent loss."""

import gc
import io
import json
import math
import os
import resource
import shutil
import signal
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil
import pytest
import torch

from mcg.data.dataset import open_dataset
from mcg.data.shards.store import FolderStore
from mcg.geometry.size import Size
from mcg.model.weights import Weights
from mcg.train.distributed.world import join_world
from mcg.train.meter import MOST_SKIPPED
from mcg.train.validation import validate
from tests.train.ranks import on_ranks
from tests.train.runs import STEPS, needs_deepspeed


def signal_group(number, step, rank, _batch):
    if (step, rank) == (2, int(os.environ["WORLD_SIZE"]) - 1):
        os.killpg(0, number)


@pytest.mark.parametrize(("number", "ranks"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_a_signal_saves_and_stops(run, unbroken, number, ranks):
    stopped = run.train("--workers", 1, ranks=ranks, before_step=partial(signal_group, number))
    assert stopped.succeeded().output.count("Saved and stopped at step 3") == 1
    run.train(ranks=ranks).succeeded()
    run.assert_same_as(unbroken(ranks=ranks))


def die_and_name_workers(note, step, rank, _batch):
    if (step, rank) == (2, 1):
        note.write_text(json.dumps([child.pid for child in psutil.Process().children()]))
        os.kill(os.getpid(), signal.SIGKILL)


def alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_killing_a_rank_ends_its_workers_and_the_other_rank(run, unbroken, tmp_path):
    fault = partial(die_and_name_workers, tmp_path / "workers")
    job = run.start("--workers", 2, "--checkpoint-minutes", 0, ranks=2, before_step=fault)
    assert job.wait(end_others=False).statuses == [1, -signal.SIGKILL]
    workers, deadline = json.loads((tmp_path / "workers").read_text()), time.monotonic() + 30
    while any(map(alive, workers)) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert len(workers) == 2 and not any(map(alive, workers))
    assert "Resuming at step 2" in run.train(ranks=2).succeeded().output
    run.assert_same_as(unbroken(ranks=2))


def die_while_saving(step, _rank, _batch):
    if step == 1:
        os.fsync = lambda _: os.kill(os.getpid(), signal.SIGKILL)


def test_a_kill_while_saving_leaves_the_checkpoint_before(run, unbroken):
    killed = run.train("--checkpoint-minutes", 0, before_step=die_while_saving)
    assert killed.statuses == [-signal.SIGKILL] and list(run.out.rglob("*.partial"))
    assert "Resuming at step 1" in run.train().succeeded().output
    run.assert_same_as(unbroken())


def fill_disk(limit, step, _rank, _batch):
    if step == 1:
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))


@pytest.mark.parametrize(("room", "name"), [(2**20, "step-000000002"), (600, "log.jsonl")])
def test_a_full_disk_is_one_message_and_loses_no_checkpoint(run, unbroken, room, name):
    """With less room, the logs are the first to fail."""
    failed = run.train("--checkpoint-minutes", 0, ranks=2, before_step=partial(fill_disk, room))
    failed.refused(name, "cannot be written")
    assert run.step == 1 and not list(run.out.rglob("*.partial"))
    run.train(ranks=2).succeeded()
    run.assert_same_as(unbroken(ranks=2))


def test_a_truncated_checkpoint_gives_way_to_the_one_before(run, unbroken):
    run.train("--checkpoint-minutes", 0, "--stop-at", 4).succeeded()
    newest, _ = run.checkpoints
    os.truncate(newest, newest.stat().st_size - 1)
    output = run.train().succeeded().output
    assert f"{newest}: damaged" in output and "Resuming at step 3" in output
    run.assert_same_as(unbroken())


@pytest.fixture
def own_shards(run, tmp_path):
    run.data = shutil.copytree(run.data, tmp_path / "shards")
    return run.data


@pytest.mark.parametrize("name", ["train-000001.tar", "val-000000.tar"])
@pytest.mark.parametrize(
    ("damage", "words"), [(Path.unlink, "is missing"), (partial(os.truncate, length=9), "9 bytes")]
)
def test_a_bad_shard_stops_a_run_before_it_starts(run, own_shards, name, damage, words):
    damage(own_shards / name)
    run.train(ranks=2).refused(name, words)
    assert not run.out.exists()


def lose_shards_on_one_rank(step, rank, _batch):
    if (step, rank) == (0, 1):
        FolderStore.open = lambda *_: io.BytesIO()


def test_a_shard_that_fails_later_on_one_rank_loses_no_step(run, unbroken):
    longer = "--steps", 12  # than what is read ahead
    run.train(*longer, ranks=2, before_step=lose_shards_on_one_rank).refused("-00000", "corrupted")
    assert 0 < run.step < 12
    run.train(*longer, ranks=2).succeeded()
    run.assert_same_as(unbroken(*longer, ranks=2))


def poison(steps, step, rank, batch):
    if step in steps and rank == int(os.environ["WORLD_SIZE"]) - 1:
        batch.colour[0] = math.nan


@pytest.mark.parametrize(
    "options",
    [(), pytest.param(("--engine", "deepspeed", "--zero", 2), marks=needs_deepspeed)],
    ids=["ddp", "deepspeed"],
)
def test_nan_on_one_rank_skips_the_step_on_all(run, options):
    fault, options = partial(poison, [1]), (*options, "--checkpoint-minutes", 0)
    before = replace(run, out=run.out.with_name("before"))
    run.train(*options, "--stop-at", 3, ranks=2, before_step=fault).succeeded()
    assert run.logged("skipped_steps") == [(1, 0), (2, 1), (3, 0)]
    assert all(tensor.isfinite().all() for tensor in run.state.values())

    before.train(*options, "--stop-at", 1, ranks=2).succeeded()
    run.checkpoints[0].unlink()
    earlier = before.state
    changed = {key for key, tensor in run.state.items() if not tensor.equal(earlier[key])}
    assert run.step == 2 and all(key.endswith("num_batches_tracked") for key in changed)


def test_nothing_but_nan_stops_the_run(run):
    fault = partial(poison, range(99))
    stopped = run.train("--steps", 99, "--validations", 1, before_step=fault)
    stopped.refused(f"last {MOST_SKIPPED} steps were skipped")


def run_out_of_memory(_step, rank, _batch):
    if rank == 1:
        raise torch.OutOfMemoryError


def test_running_out_of_memory_on_one_rank_names_the_fix(run):
    failed = run.train(ranks=2, before_step=run_out_of_memory)
    assert failed.statuses[1] == 2 and "Traceback" not in failed.output
    assert len(failed.errors) == 1 and "--micro-batch 1" in failed.errors[0]


def scores(weights, shards):
    # At this size a batch is one image, so that every rank has some.
    large = replace(Weights.load(weights), size=Size(384, 384))
    with join_world("cpu") as world:
        return repr(validate(large, open_dataset(shards).split("val"), world))


def test_five_images_score_the_same_on_any_number_of_ranks(unbroken):
    run = unbroken()
    (alone,) = on_ranks(1, scores, run.out, run.data)
    for ranks in (2, 3):
        assert on_ranks(ranks, scores, run.out, run.data) == [alone] * ranks


def memory(step, _rank, _batch):
    if step in (19, 59):
        gc.collect()
        tensors = sum(issubclass(type(thing), torch.Tensor) for thing in gc.get_objects())
        return psutil.Process().memory_info().rss, tensors
    return None


def test_host_memory_levels_off(run):
    (taken,) = run.train("--steps", 60, before_step=memory).succeeded().results
    (early, early_tensors), (late, late_tensors) = filter(None, taken)
    assert len(run.logged("AP")) == 10
    assert late_tensors <= early_tensors and late < 1.1 * early


def break_image(raw):
    image = raw / "train" / "00003.jpg"
    os.truncate(image, image.stat().st_size // 2)
    return (raw, "00003.jpg")


def break_row(raw):
    for split in ("train", "val"):
        (raw / "visdrone" / split / "annotations").mkdir(parents=True)
        (raw / "visdrone" / split / "images").mkdir()
        shutil.copy(raw / split / "00000.jpg", raw / "visdrone" / split / "images" / "a.jpg")
        rows = "1,1,9,9,1,4,0,0\n1,1,nine,9,1,4,0,0\n"
        (raw / "visdrone" / split / "annotations" / "a.txt").write_text(rows)
    return (raw / "visdrone", "a.txt:2")


def name_nothing(raw):
    return (raw / "nowhere", "nowhere: no such file")


@pytest.mark.parametrize("spoil", [name_nothing, break_image, break_row])
def test_bad_data_is_one_message_and_leaves_nothing(run, tiny_data, tmp_path, spoil):
    run.data, words = spoil(shutil.copytree(tiny_data / "raw", tmp_path / "raw"))
    run.train(ranks=2).refused(words)
    assert not run.out.exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (("--model", "r19"), "no model 'r19'"),
        (("--workers", -1), "--workers -1"),
        (("--batch", 1), "multiple of 2"),
        (("--device", "abacus"), "abacus"),
        (("--init", "/no/weights.safetensors"), "/no/weights.safetensors"),
    ],
)
def test_a_wrong_option_is_one_message_and_leaves_nothing(run, options, words):
    run.train(*options, ranks=2).refused(words)
    assert not run.out.exists()


def test_an_unknown_option_is_named(cli, run):
    status, out, err = cli("train", *run.arguments("--epoks", STEPS))
    assert status == 2 and "--epoks" in out + err and not run.out.exists()
