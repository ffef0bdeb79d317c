"""Runs the GPU's tests, sanitizers and headline benchmarks: `python -m tests.gpu.check`.

It needs no network. The record is written again after each job, and each job's log lies beside it.
"""

import json
import platform
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

from mcg.files import atomic_file
from tests.gpu.jobs import STAGES

ROOT = Path(__file__).parents[2]
TIMED_OUT = 124, -9, 137  # the statuses of `timeout`, which stops a job's whole process group


def run(job, logs):
    """The job's summary, and the figures of its benchmarks."""
    began = time.monotonic()
    with (
        TemporaryDirectory() as scratch,
        (logs / f"{job.name}.log".replace(" ", "-")).open("w") as log,
    ):
        (outcomes := Path(scratch, "outcomes")).touch()
        command = "timeout", "--kill-after=5", str(job.seconds), *job.under, sys.executable
        command += "-m", "pytest", "-m", "gpu", "--tb=short", "-p", "tests.gpu.outcomes"
        command += f"--outcomes={outcomes}", *job.arguments
        status = subprocess.run(command, cwd=ROOT, stdout=log, stderr=log).returncode
        lines = [json.loads(line) for line in outcomes.read_text().splitlines()]
    summary = {
        "status": "timed out" if status in TIMED_OUT else "failed" if status else "passed",
        "seconds": round(time.monotonic() - began),
        "tests": Counter(line["outcome"] for line in lines),
        "failed": [line["test"] for line in lines if line["outcome"] == "failed"],
    }
    print(job.name, summary, flush=True)
    return summary, {
        one["test"].partition("::")[2]: one["figures"] for one in lines if one["figures"]
    }


def check(stages, record, out):
    """Adds to `record`, and returns whether every job passed."""
    out.parent.mkdir(parents=True, exist_ok=True)
    record |= {"jobs": {}, "benchmarks": {}}
    for stage in stages:
        with ThreadPoolExecutor(len(stage)) as pool:
            results = pool.map(partial(run, logs=out.parent), stage)
            for job, (summary, figures) in zip(stage, results, strict=True):
                record["jobs"][job.name] = summary
                record["benchmarks"] |= figures
                with atomic_file(out) as scratch:
                    scratch.write_text(json.dumps(record, indent=1) + "\n")
    return all(job["status"] == "passed" for job in record["jobs"].values())


def main(out: Path = ROOT / "build/gpu/record.json", commit: str | None = None):
    """Check this checkout on the GPU at hand.

    Args:
        out: The record to write.
        commit: What is measured. By default git says.
    """
    if not torch.cuda.is_available():
        sys.exit("torch finds no GPU. `make test` and `python -m mcg.cost` need none.")
    describe = "git", "describe", "--always", "--dirty", "--exclude=*"
    record = {
        "commit": commit or subprocess.check_output(describe, cwd=ROOT, text=True).strip(),
        "date": str(date.today()),
        "hardware": torch.cuda.get_device_name(),
        "software": f"torch {torch.__version__} and Python {platform.python_version()}",
    }
    passed = check(STAGES, record, out)
    print(f"The record is {out}. `python -m tests.gpu.table {out}` puts it in the docs.")
    sys.exit(not passed)


if __name__ == "__main__":
    tyro.cli(main)
