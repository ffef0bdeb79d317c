"""Runs a function on several ranks as torchrun would, but forked from a warm interpreter."""

import multiprocessing
import os
import pickle
import socket
import sys
import tempfile
import time
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, NamedTuple

import torch

from mcg.cli import main

PATIENCE = 300  # seconds, after which a job counts as hung

_forks = multiprocessing.get_context("forkserver")
_forks.set_forkserver_preload(["mcg.train.job", "tyro", "torch._dynamo", "matplotlib.figure"])


class Outcome(NamedTuple):
    statuses: list[int]
    output: str  # of all ranks
    results: list[Any]

    @property
    def errors(self):
        return [line for line in self.output.splitlines() if line.startswith("mcg train: ")]

    def succeeded(self):
        assert not any(self.statuses), self.output
        return self

    def refused(self, *words):
        assert self.statuses[0] == 2 and "Traceback" not in self.output, self.output
        assert len(self.errors) == 1, self.output
        assert all(word in self.errors[0] for word in words), self.output
        return self


class Job:
    def __init__(self, ranks, function, *arguments):
        self.scratch = tempfile.TemporaryDirectory()
        self.folder = Path(self.scratch.name)
        (self.folder / "output").touch()  # a rank may be killed before it opens this
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        self.processes = [
            _forks.Process(target=_rank, args=(rank, ranks, port, self.folder, function, arguments))
            for rank in range(ranks)
        ]
        for process in self.processes:
            process.start()

    def wait(self, end_others=True):
        """Like torchrun, it ends the other ranks when one fails."""
        deadline, running = time.monotonic() + PATIENCE, self.processes
        try:
            while running:
                ended = wait([p.sentinel for p in running], deadline - time.monotonic())
                assert ended, f"the job hangs:\n{(self.folder / 'output').read_text()}"
                running = [p for p in running if p.is_alive()]
                if end_others and any(p.exitcode for p in self.processes):
                    break
        finally:
            self.kill()
        with self.scratch:
            results = sorted(self.folder.glob("result-*"))
            return Outcome(
                [process.exitcode for process in self.processes],
                (self.folder / "output").read_text(),
                [pickle.loads(path.read_bytes()) for path in results],
            )

    def kill(self):
        for process in self.processes:
            process.kill()
        for process in self.processes:
            process.join()


def _rank(rank, ranks, port, folder, function, arguments):
    os.setsid()  # as under torchrun; a signal to this group reaches the rank and its workers
    multiprocessing.set_start_method("fork", force=True)
    torch.set_num_threads(1)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(port), GLOO_SOCKET_IFNAME="lo")
    os.environ["no_proxy"] = "127.0.0.1"
    with (folder / "output").open("a") as output:
        os.dup2(output.fileno(), sys.stdout.fileno())
        os.dup2(output.fileno(), sys.stderr.fileno())
    (folder / f"result-{rank}").write_bytes(pickle.dumps(function(*arguments)))


def on_ranks(ranks, function, *arguments):
    return Job(ranks, function, *arguments).wait().succeeded().results


def start_training(arguments, ranks=1, before_step=None):
    """`mcg train`. `before_step(number, rank, batch)` is called as each step of this job begins."""
    return Job(ranks, _train, [str(argument) for argument in arguments], before_step)


def _train(arguments, before_step):
    from mcg.train.trainer import Trainer

    step, taken = Trainer.step, []

    def watched(trainer, batch, schedule):
        taken.append(before_step(len(taken), trainer.world.rank, batch))
        return step(trainer, batch, schedule)

    if before_step:
        Trainer.step = watched
    main(["train", *arguments])
    return taken
