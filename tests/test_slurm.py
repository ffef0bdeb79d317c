"""The shipped script, unedited, on a real two-node cluster."""

import json
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.slurm_cluster import Cluster, why_not
from tests.train.runs import RECIPE, STEPS, Run, write_tiny_data

ROOT = Path(__file__).parents[1]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    if reason := why_not():
        pytest.skip(reason)
    environment = {
        "MCG_PYTHON": sys.executable,
        "PYTHONPATH": str(ROOT),
        "OMP_NUM_THREADS": "1",
    }
    with Cluster(tmp_path_factory.mktemp("slurm"), environment) as started:
        yield started


class Job:
    def __init__(self, cluster, *arguments, minutes=60, options=("--gpus-per-node", 1)):
        self.cluster = cluster
        sbatch = "sbatch", "--parsable", "--nodes", 2, "--time", minutes, *options
        self.number = cluster.run(*sbatch, ROOT / "slurm" / "train.sh", *arguments).strip()

    def __getitem__(self, field):
        return self.cluster.job(self.number)[field]

    @property
    def output(self):
        return (self.cluster.folder / f"slurm-{self.number}.out").read_text()

    def wait_until(self, condition):
        def happened():
            ended = self["JobState"] in ("COMPLETED", "FAILED", "CANCELLED")
            result = condition()
            assert result or not ended, self.output
            return result

        self.cluster.wait_for(happened, f"job {self.number}")

    def wait_for_state(self, state):
        self.wait_until(lambda: self["JobState"] == state)

    def wait_for_steps(self, run):
        before = len(run.logged("loss"))
        self.wait_until(lambda: len(run.logged("loss")) > before)

    def preempt(self):
        self.cluster.run("sbatch", "-p", "urgent", "--nodes", 2, "--exclusive", "--wrap", "true")

    def restart(self, *changes):
        """Slurm would hold a requeued job for two minutes, and refuses one in the same second."""
        self.wait_for_state("PENDING")
        self.cluster.run("scontrol", "update", f"JobId={self.number}", "StartTime=now+3", *changes)


@pytest.fixture
def run(tmp_path):
    write_tiny_data(tmp_path)
    return Run(tmp_path / "shards", tmp_path / "a run", tmp_path / "recipe.yaml")


def test_a_warned_job_saves_requeues_resumes_and_finishes(cluster, run):
    run.recipe.write_text(RECIPE.replace(f"steps: {STEPS}", "steps: 100000"))
    job = Job(cluster, *run.arguments(), minutes=5)  # so Slurm's first look at the clock warns it
    job.wait_for_state("RUNNING")
    job.wait_for_state("PENDING")
    stopped_at, end = run.step, run.step + 2
    run.recipe.write_text(RECIPE.replace(f"steps: {STEPS}", f"steps: {end}"))
    job.restart("TimeLimit=60")
    job.wait_for_state("COMPLETED")
    assert job["Restarts"] == "1" and "2 × cpu" in job.output and "Traceback" not in job.output
    assert f"Resuming at step {stopped_at}:" in job.output
    assert [step for step, _ in run.logged("loss")] == list(range(1, end + 1))
    assert json.loads((run.out / "run.json").read_text())["finished"]
    assert not list(cluster.folder.glob(".mcg-job-*"))


def test_a_preempted_job_comes_back_and_a_cancelled_one_does_not(cluster, run):
    engine = "deepspeed" if find_spec("deepspeed") else "ddp"
    job = Job(cluster, *run.arguments("--steps", 100_000, "--engine", engine))
    job.wait_for_steps(run)
    job.preempt()
    job.restart()
    preempted_at = run.step
    assert preempted_at == len(run.logged("loss"))

    job.wait_for_steps(run)
    cluster.run("scancel", job.number)
    job.wait_for_state("CANCELLED")
    assert job["Restarts"] == "1" and preempted_at < run.step == len(run.logged("loss"))


def test_a_job_that_is_preempted_before_it_can_save_comes_back(cluster, tmp_path):
    script, started = tmp_path / "starting.py", tmp_path / "started"
    script.write_text(f"import time; open('{started}', 'w'); time.sleep(600)")
    job = Job(cluster, script)
    job.wait_until(started.exists)
    job.preempt()
    job.wait_for_state("PENDING")
    assert job["Restarts"] == "1"
    cluster.run("scancel", job.number)


def test_a_script_runs_on_every_rank_and_is_not_requeued_if_it_fails(cluster, tmp_path):
    script = tmp_path / "fails.py"
    script.write_text(
        "import os, sys\n"
        "from mcg.cli import plain_errors\n"
        "from mcg.train.distributed.world import join_world\n"
        "with plain_errors('fails'), join_world('cpu') as world:\n"
        "    print(f'rank {world.rank} of {world.size}: {sys.argv[1:]}', flush=True)\n"
        "    open(os.environ['MCG_MAILBOX'] + '/stop', 'w')  # as if it had been warned too\n"
        "    world.on_leader(lambda: open('no such file'))\n"
    )
    job = Job(cluster, script, "--out", "a b")
    job.wait_for_state("FAILED")
    assert job["Restarts"] == "0" and job.output.count("'no such file'") == 1
    assert "Traceback" not in job.output, job.output
    assert all(f"rank {rank} of 2: ['--out', 'a b']" in job.output for rank in (0, 1))


@pytest.fixture
def greeter(cluster, tmp_path):
    """A script that names its rank and cores. `.venv` serves a job without our environment."""
    python = cluster.folder / ".venv" / "bin" / "python"
    python.parent.mkdir(parents=True, exist_ok=True)
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{ROOT}" exec "{sys.executable}" "$@"\n')
    python.chmod(0o755)
    script = tmp_path / "greets.py"
    script.write_text(
        "import os\nprint('rank {RANK} has {SLURM_CPUS_ON_NODE} cores'.format_map(os.environ))"
    )
    return script


@pytest.mark.parametrize(
    ("options", "cores"),
    [
        ("--gpus-per-node 1 --cpus-per-gpu 10 --export NONE", 10),
        ("--gpus-per-node 1 -c 12", 12),
        ("--gpus-per-node 1", 8),
        ("", 8),
    ],
    ids=["no environment", "cores per task", "default cores", "no GPU"],
)
def test_the_usual_options_of_sbatch_work(cluster, greeter, options, cores):
    job = Job(cluster, greeter, options=options.split())
    job.wait_for_state("COMPLETED")
    assert all(f"rank {rank} has {cores} cores" in job.output for rank in (0, 1)), job.output


def test_nodes_meet_by_name_if_slurm_gives_no_address(cluster, tmp_path):
    """The first node's name is then 127.0.1.1 to itself, and its real address to the other."""
    for program in ("scontrol", "sinfo"):
        (tmp_path / program).symlink_to("/bin/false")
    script = tmp_path / "meets.py"
    script.write_text(
        "import os\n"
        "from mcg.train.distributed.world import join_world\n"
        "with join_world('cpu') as world:\n"
        "    print(os.environ['MASTER_ADDR'], world.gather(os.environ['GLOO_SOCKET_IFNAME']))\n"
    )
    path = f"PATH={tmp_path}:{cluster.environment['PATH']}"
    job = Job(cluster, script, options=["--gpus-per-node", 1, f"--export=ALL,{path}"])
    job.wait_for_state("COMPLETED")
    assert job.output.count("one ['eth0', 'eth0']") == 2, job.output
