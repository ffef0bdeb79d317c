"""Notices and progress bars. Both go to stderr, which leaves stdout to results."""

import re
from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# With one slash too, which is what a URL keeps once it has been taken for a path.
_URL = re.compile(r"(\b[a-z][a-z0-9+]+://?)(\S*[^\s:.,)'])", re.IGNORECASE)

# Markup is off because messages quote users' file and class names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def notice(message: str) -> None:
    console.print(printable(message))


def printable(text: str) -> str:
    """Users' text without what a terminal would obey, and without the secrets of any URL in it."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], without_secrets(text))


def without_secrets(text: str) -> str:
    """Without the user, password and query of any URL in it."""

    def cleaned(url: re.Match[str]) -> str:
        place, _, query = url[2].partition("?")
        # With an @ after a ?, either side may be the secret.
        return url[1] + ("…" if "@" in query else place.rpartition("@")[2])

    return _URL.sub(cleaned, text)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a progress bar, on a terminal only."""
    return progress.track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )
