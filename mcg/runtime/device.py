"""Which device to use, and what it does fast."""

import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import cache
from typing import TypeVar

import torch

from mcg.errors import UserError
from mcg.runtime.parallel import parallel_map

T = TypeVar("T")
R = TypeVar("R")


def choose_device(name: str | None = None, index: int = 0) -> torch.device:
    """The named device, or else a GPU if there is one. `index` picks a GPU if the name does not."""
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
    except RuntimeError:
        raise UserError(f"no device {name!r}. Give cpu, cuda or cuda:N.") from None
    if device.type != "cuda":
        if not getattr(getattr(torch, device.type, None), "is_available", bool)():
            raise UserError(f"this machine has no device {name!r}. Give cpu, cuda or cuda:N.")
        return device
    device = torch.device("cuda", index if device.index is None else device.index)
    if device.index >= torch.cuda.device_count():
        raise UserError(f"{device}: this machine has {torch.cuda.device_count()} usable GPUs.")
    return device


def has_fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16", False)


@cache
def side_stream(device: torch.device, job: str) -> torch.cuda.Stream:
    """A stream for one job alone. Streams come from small pools, and callers' from the other."""
    return torch.cuda.Stream(device, priority=-1)


@cache
def model_thread(device: torch.device) -> Executor:
    """It lasts, because cuDNN keeps what it has tuned for each thread apart."""
    return ThreadPoolExecutor(1)


def run_ahead(
    function: Callable[[T], R],
    items: Iterable[T],
    device: torch.device,
    threads: int,
    pool: Executor | None = None,
) -> Iterator[R]:
    """A map whose threads each keep one item ahead. Their GPU work joins the caller's stream."""
    if device.type != "cuda":
        return parallel_map(function, items, threads, ahead=threads, pool=pool)
    stream, caller = torch.cuda.current_stream(device), threading.current_thread()

    def run(item: T) -> R:
        # A new thread is on GPU 0, and going back to that GPU's stream would open a context there.
        if threading.current_thread() is not caller:
            torch.cuda.set_device(device)
        with torch.cuda.device(device), torch.cuda.stream(stream):
            return function(item)

    return parallel_map(run, items, threads, ahead=threads, pool=pool)
