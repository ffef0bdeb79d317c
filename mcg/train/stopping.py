"""Lets a signal or a file end training between two steps, so that the run can be saved."""

import os
import signal
import threading
from pathlib import Path
from typing import Self

SIGNALS = (signal.SIGINT, signal.SIGTERM)


class StopRequests:
    """Ctrl-C, SIGTERM, or a file called `stop` in the folder that $MCG_MAILBOX names.

    The file serves a scheduler's warning, since torchrun dies of the signals that it could send.
    """

    def __init__(self) -> None:
        self.signalled = False
        self.mailbox = Path(folder) if (folder := os.environ.get("MCG_MAILBOX")) else None

    def __enter__(self) -> Self:
        handled = SIGNALS if threading.current_thread() is threading.main_thread() else ()
        self._before = {number: signal.signal(number, self._note) for number in handled}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)

    def _note(self, *_: object) -> None:
        self.signalled = True

    def pending(self, read_mailbox: bool) -> bool:
        return self.signalled or bool(
            read_mailbox and self.mailbox and (self.mailbox / "stop").exists()
        )

    def confirm_saved(self) -> None:
        """Tells the scheduler's script that the job is worth starting again."""
        if self.mailbox:
            (self.mailbox / "saved").touch()
