"""Notices and progress bars. Both go to stderr, which leaves stdout to results."""

from collections.abc import Iterable
from typing import TypeVar

from rich import progress
from rich.console import Console

T = TypeVar("T")

# Markup is off because messages quote users' file and class names.
console = Console(stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True)


def notice(message: str) -> None:
    console.print(message)


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def track(items: Iterable[T], description: str, total: int | None = None) -> Iterable[T]:
    """Yield `items` under a progress bar, on a terminal only."""
    return progress.track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )
