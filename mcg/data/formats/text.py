"""Reading label files, with messages that name the file and the line."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.errors import UserError
from mcg.runtime.limits import MAX_LABEL_BYTES, MAX_OBJECTS


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    if (size := file.stat().st_size) > limit:
        raise UserError(
            f"{file}: {size / 2**20:,.0f} MiB is over the limit of {limit // 2**20:,} MiB "
            "for this kind of label file. Split it, or remove it if it holds no labels."
        )
    return file.read_bytes()


def read_text(file: Path) -> str:
    try:
        return read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text(file, error) from None


def read_lines(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the place ("file:line") and the text of each line that is not blank."""
    for line, row in enumerate(read_text(file).splitlines(), 1):
        if row := row.strip():
            yield f"{file}:{line}", row


def not_text(file: Path, error: UnicodeDecodeError) -> UserError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return UserError(f"{file}:{line}: not UTF-8 text. Save the file as UTF-8.")


def begins_like(file: Path, signature: re.Pattern[bytes]) -> bool:
    """Whether `signature` is in the first 64 KiB, which tells labels from stray files."""
    with file.open("rb") as stream:
        return signature.search(stream.read(2**16)) is not None


def number(value: object, place: str) -> float:
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise UserError(f"{place}: expected a number like 12 or 0.5, found {repr(value)[:60]}.")
    return result


def numbers(values: Sequence[object], place: Callable[[int], str]) -> NDArray[np.float64]:
    """As `number`, for many. `place` is given a value's position, and only if one is wrong."""
    with suppress(TypeError, ValueError, OverflowError):
        result = np.fromiter(map(float, values), np.float64, len(values))  # type: ignore[arg-type]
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
