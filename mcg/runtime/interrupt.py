"""Ending a long job early without losing its work."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Within the block, the first Ctrl-C or SIGTERM only sets the event. A second acts as usual."""
    stop = threading.Event()
    # Python delivers signals to the main thread alone.
    main = threading.current_thread() is threading.main_thread()
    kinds = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP) if main else ()
    taken = {k: was for k in kinds if (was := signal.getsignal(k)) not in (None, signal.SIG_IGN)}

    def restore() -> None:
        for kind, handler in taken.items():
            signal.signal(kind, handler)

    def request(*_: object) -> None:
        restore()
        stop.set()
        with suppress(OSError):  # written directly, as the signal may have come during a print
            os.write(2, b"\nFinishing the files. A second Ctrl-C discards them.\n")

    for kind in taken:
        signal.signal(kind, request)
    try:
        yield stop
    finally:
        restore()
