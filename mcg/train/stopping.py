"""Lets a signal end training between two steps, so that the run can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = (signal.SIGINT, signal.SIGTERM)


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    requested = threading.Event()
    handled = SIGNALS if threading.current_thread() is threading.main_thread() else ()
    before = [signal.signal(number, lambda *_: requested.set()) for number in handled]
    try:
        yield requested
    finally:
        for number, handler in zip(handled, before, strict=True):
            signal.signal(number, handler)


def ignore_stop_signals(_worker: int) -> None:
    """For loader workers: a signal to the whole job must not kill them before the save."""
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
