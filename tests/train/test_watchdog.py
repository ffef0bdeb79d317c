"""A failure or a hang on any rank ends the whole job, with one message."""

import ctypes
import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from mcg.errors import UserError
from mcg.train.distributed import voice
from mcg.train.distributed.world import join_world
from tests.train.ranks import Job

ROOT = Path(__file__).parents[2]
HANG_SECONDS = 4


def impatient(function):
    os.environ["MCG_HANG_SECONDS"] = str(HANG_SECONDS)
    torch.cuda.set_device = lambda _: None
    with join_world("cpu") as world:
        return function(world)


def gpu_event(done_at):
    return SimpleNamespace(device=0, query=lambda: time.monotonic() > done_at)


def hang_in_a_graph(world):
    if world.rank == 1:
        world.watchdog.expect(gpu_event(float("inf")))
    threading.Event().wait()  # as on reading the step's loss


def freeze(world):
    if world.rank == 1:
        os.kill(os.getpid(), signal.SIGSTOP)
    world.largest(0)


def test_a_rank_that_hangs_in_a_graph_ends_all_ranks():
    outcome = Job(3, impatient, hang_in_a_graph).wait(end_others=False)
    assert outcome.statuses == [1, 1, 1]
    assert outcome.output.count("mcg: ") == 1 and "GPU of rank 1" in outcome.output


def test_a_frozen_rank_is_named():
    outcome = Job(2, impatient, freeze).wait()
    assert outcome.statuses[0] == 1 and "rank 1 does not respond" in outcome.output


def work_slowly(world):
    """A long queue of steps that do finish, and then a chore that holds the GIL."""
    for step in range(1, 5):
        world.watchdog.expect(gpu_event(time.monotonic() + step))
    time.sleep(HANG_SECONDS + 0.5)
    world.on_leader(lambda: ctypes.PyDLL(None).sleep(HANG_SECONDS + 1))
    return "done"


def test_slow_work_is_no_hang():
    assert Job(2, impatient, work_slowly).wait().succeeded().results == ["done"] * 2


def try_again():
    os.environ["MCG_HANG_SECONDS"], voice.JOB_ENDS_WITHIN = "2", 0
    with pytest.raises(UserError), join_world("cpu"):
        raise UserError("every rank's mistake")
    time.sleep(3)
    with join_world("cpu") as world:
        return world.gather(world.rank)


def test_a_program_may_catch_a_mistake_of_all_ranks_and_go_on():
    assert Job(2, try_again).wait().succeeded().results == [[0, 1]] * 2


def run_python(*arguments):
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=200)


CRASH = """
import threading, torch.distributed as dist
from mcg.train.distributed.world import join_world

dist.destroy_process_group = threading.Event().wait  # as NCCL's does, with work in flight
with join_world("cpu") as world:
    if world.rank == 1:
        raise ZeroDivisionError("a bug")
    threading.Event().wait()  # as in an NCCL collective
"""


def test_a_crash_ends_the_job_with_one_traceback_though_nccl_would_wait(tmp_path):
    (tmp_path / "crash.py").write_text(CRASH)
    launch = "-m", "mcg.train.distributed.launch", "--standalone", "--local-addr", "127.0.0.1"
    ended = run_python(*launch, "--nproc-per-node", 2, tmp_path / "crash.py")
    assert ended.returncode == 1 and ended.stderr.count("Traceback") == 1, ended.stderr
    assert ended.stderr.rstrip().endswith("ZeroDivisionError: a bug")


def test_a_mistake_on_several_gpus_is_one_line_and_status_2(run):
    run.data = "/no/data"
    ended = run_python("-m", "mcg", "train", *run.arguments("--gpus", 2))
    (line,) = ended.stderr.splitlines()
    assert ended.returncode == 2 and line.startswith("mcg train: /no/data: no such")
    assert not run.out.exists()


def test_more_gpus_than_there_are_is_refused(cli, run):
    status, _, message = cli("train", *run.arguments("--gpus", 99, "--device", "cuda"))
    assert status == 2 and "--gpus 99: this machine has" in message


def test_an_unknown_option_is_named_by_one_rank(run):
    outcome = run.train("--epoks", 3, ranks=3)
    assert outcome.statuses[0] == 2 and outcome.output.count("Unrecognized options:") == 1


GRAPH_IN_A_TRACEBACK = """
import torch, torch.distributed as dist
from mcg.runtime.cuda_graph import capture
from mcg.train.distributed.watchdog import Watchdog
from mcg.train.distributed.world import join_world, start_process_group

watchdog = Watchdog(dist.HashStore(), 0, 1)
with join_world("cuda"), watchdog.watching():
    start_process_group("nccl", store=dist.HashStore(), rank=0, world_size=1)
    dist.all_reduce(ones := torch.ones(4, device="cuda"), dist.ReduceOp.AVG)
    graph = capture(lambda x: (dist.all_reduce(x, dist.ReduceOp.AVG), ENDING), [ones], "It")
    graph(ones)
    watchdog.expect(torch.cuda.current_stream().record_event())
    THEN
"""


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("ending", "then", "words"),
    [
        ("None", "1 / 0", "ZeroDivisionError"),
        ("torch.cuda._sleep(10**11)", "ones.cpu()", "hangs on the GPU"),
    ],
    ids=["crash", "hang"],
)
def test_a_job_with_a_real_graph_ends(monkeypatch, ending, then, words):
    monkeypatch.setenv("MCG_HANG_SECONDS", "8")
    ended = run_python("-c", GRAPH_IN_A_TRACEBACK.replace("ENDING", ending).replace("THEN", then))
    assert ended.returncode == 1 and words in ended.stderr, ended.stderr
