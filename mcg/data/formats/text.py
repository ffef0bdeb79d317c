"""Reading label files, with messages that name the file and the line."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError
from mcg.runtime.documents import read_text
from mcg.runtime.limits import MAX_OBJECTS


def read_lines(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the place ("file:line") and the text of each line that is not blank."""
    for line, row in enumerate(read_text(file).splitlines(), 1):
        if row := row.strip():
            yield f"{file}:{line}", row


def beginning(file: Path) -> bytes:
    """The first 64 KiB, which tell labels from stray files."""
    with file.open("rb") as stream:
        return stream.read(2**16)


def is_set(flag: object) -> bool:
    """Whether a flag such as `difficult` is on, as tools spell that."""
    return flag not in (None, "0") and str(flag).strip().lower() in ("1", "1.0", "true", "yes")


def number(value: Any, place: str) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise UserError(f"{place}: expected a number like 12 or 0.5, found {repr(value)[:60]}.")
    return result


def numbers(values: Sequence[Any], place: Callable[[int], str]) -> NDArray[np.float64]:
    """As `number`, for many. `place` is given a value's position, and only if one is wrong."""
    with suppress(TypeError, ValueError, OverflowError):
        result = np.fromiter(map(float, values), np.float64, len(values))
        if np.isfinite(result).all():
            return result
    return np.array([number(value, place(at)) for at, value in enumerate(values)])


def whole_number(value: object, place: str) -> int:
    if not (result := number(value, place)).is_integer():
        raise UserError(f"{place}: expected a whole number, found {value}.")
    return int(result)


def check_object_count(count: int, place: str) -> None:
    if count > MAX_OBJECTS:
        raise UserError(
            f"{place}: more than the limit of {MAX_OBJECTS:,} objects in one image. "
            "Cut the image into tiles."
        )
