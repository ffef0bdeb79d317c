"""Of the ranks that have the same thing to say, one says it. Imports no torch."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager

from mcg.errors import UserError
from mcg.runtime.console import console

MISTAKES = (UserError, OSError)
JOB_ENDS_WITHIN = 30  # seconds, once a rank has spoken


def is_leader() -> bool:
    return "WORLD_SIZE" not in os.environ or int(os.environ.get("RANK", 0)) == 0


@contextmanager
def one_voice() -> Iterator[None]:
    """Leave notices to the leader, and a mistake's message too unless a speaker is chosen."""
    was_quiet, console.quiet = console.quiet, console.quiet or not is_leader()
    try:
        yield
    except MISTAKES as mistake:
        if not is_leader():
            keep_silent(mistake)
        raise
    finally:
        console.quiet = was_quiet


def let_speak(error: BaseException) -> None:
    vars(error)["_has_turn"] = True


def keep_silent(error: BaseException) -> None:
    """Waits for the speaker to end the job. If the job goes on, this rank has its turn too."""
    if "_has_turn" not in vars(error):
        time.sleep(JOB_ENDS_WITHIN)
        let_speak(error)
