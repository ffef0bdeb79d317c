"""An ordered, parallel map in bounded memory."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import nullcontext
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def parallel_map(
    function: Callable[[T], R],
    items: Iterable[T],
    workers: int | None = None,
    ahead: int | None = None,
    pool: Executor | None = None,
) -> Generator[R]:
    """At most `ahead` items are begun before their turn. A lone item runs on the caller's thread.

    Threads are enough: decoding, resizing, hashing and file access all release the GIL.
    """
    items = iter(items)
    first = deque(islice(items, 2))
    if len(first) < 2:
        yield from map(function, first)
        return
    workers = workers or min(len(os.sched_getaffinity(0)) + 1, 16)
    pending: deque[Future[R]] = deque()
    with nullcontext(pool) if pool else ThreadPoolExecutor(workers) as threads:
        for item in chain((first.popleft() for _ in range(2)), items):
            pending.append(threads.submit(function, item))
            if len(pending) > (ahead or 2 * workers):
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
