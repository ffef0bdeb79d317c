"""torchrun, but it ends with the failed rank's status and adds no traceback to that rank's message.

python -m mcg.train.distributed.launch [torchrun's arguments]
"""

import logging
import os
import signal
import sys

import torch
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing.api import SignalException
from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

from mcg.errors import UserError
from mcg.runtime.console import counted


def launch_here(ranks: int, device: str | None, program: list[str]) -> int:
    """Runs `program` on this machine's first GPUs. If a device is named, the ranks share it."""
    if ranks < 1:
        raise UserError(f"--gpus {ranks}: give 1 or more.")
    if device in (None, "cuda") and ranks > (found := torch.cuda.device_count()):
        raise UserError(f"--gpus {ranks}: this machine has {counted(found, 'usable GPU')}.")
    # The host's name, which torchrun would use, need not resolve.
    here = ["--standalone", "--local-addr", "127.0.0.1"]
    return launch([*here, "--nproc-per-node", str(ranks), *program])


def launch(arguments: list[str]) -> int:
    """Runs the ranks to their end, and returns the job's exit status."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # as torchrun would, with a warning
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")  # no stack traces for lost connections
    logging.disable(logging.ERROR)
    try:
        torchrun.run(torchrun.parse_args(arguments))
    except SignalException as stop:  # passed on to the ranks, which have saved
        return 128 + stop.sigval
    except ChildFailedError as error:
        # The others were ended by torchrun, or followed these.
        failed = {rank: one.exitcode for rank, one in error.failures.items()}
        for rank, status in failed.items():
            if status < 0 and (status != -signal.SIGTERM or set(failed.values()) == {status}):
                hint = " The node may be out of memory." if status == -signal.SIGKILL else ""
                name = signal.Signals(-status).name
                print(f"mcg: rank {rank} was ended by {name}.{hint}", file=sys.stderr)
                return 128 - status
        return max(failed.values())
    finally:
        logging.disable(logging.NOTSET)
    return 0


if __name__ == "__main__":
    sys.exit(launch(sys.argv[1:]))
