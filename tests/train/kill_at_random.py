"""Kills two-rank runs at random moments, and checks that each ends as an unbroken one does.

Too slow for CI: python -m tests.train.kill_at_random [KILLS]
"""

import itertools
import random
import sys
import time
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from mcg.model.weights import BEST, FORMAT, LAST
from mcg.train.run_folder import RunFolder
from tests.train.runs import Run, write_tiny_data

OPTIONS = ("--steps", 12, "--checkpoint-minutes", 0, "--workers", 1)


def main(folder, wanted):
    write_tiny_data(folder)
    unbroken = Run(folder / "raw", folder / "unbroken", folder / "recipe.yaml")
    replace(unbroken, out=folder / "warm-up").train("--stop-at", 1).succeeded()
    started = time.monotonic()
    unbroken.train(*OPTIONS, ranks=2).succeeded()
    longest, kills = (time.monotonic() - started) / 2, 0

    for number in itertools.count(1):
        run = replace(unbroken, out=folder / str(number))
        while not RunFolder(run.out).finished:
            job = run.start(*OPTIONS, ranks=2)
            victims = random.choice([[0], [1], [0, 1]]) if kills < wanted else []
            job.processes[0].join(random.uniform(0, longest))
            if victims and job.processes[0].is_alive():
                for rank in victims:
                    job.processes[rank].kill()
                assert not job.wait().errors
                kills += 1
                left = len(list(run.out.rglob("*.partial")))
                saved = run.step if run.checkpoints else 0
                print(f"kill {kills}: ranks {victims}, step {saved} saved, {left} partial file(s)")
            else:
                job.wait().succeeded()
        run.assert_same_as(unbroken)
        for name in (LAST, BEST):
            ours, theirs = (FORMAT.read(each.out / name)[0] for each in (run, unbroken))
            torch.testing.assert_close(ours, theirs, rtol=0, atol=0)
        print(f"run {number} equals the unbroken one, bit for bit")
        if kills >= wanted:
            return


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch), int(sys.argv[1]) if sys.argv[1:] else 30)
