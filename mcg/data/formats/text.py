"""Reading label files, with messages that name the file and the line."""

import math
import re
from collections.abc import Iterator
from pathlib import Path

from mcg.data.limits import MAX_LABEL_BYTES, MAX_OBJECTS
from mcg.errors import UserError


def read_bytes(file: Path, limit: int = MAX_LABEL_BYTES) -> bytes:
    if (size := file.stat().st_size) > limit:
        raise UserError(
            f"{file}: {size / 2**20:,.0f} MiB is over the limit of {limit // 2**20:,} MiB "
            "for this kind of label file. Split it, or remove it if it holds no labels."
        )
    return file.read_bytes()


def read_lines(file: Path) -> Iterator[tuple[str, str]]:
    """Yield the place ("file:line") and the text of each line that is not blank."""
    try:
        text = read_bytes(file).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_text(file, error) from None
    for line, row in enumerate(text.splitlines(), 1):
        if row := row.strip():
            yield f"{file}:{line}", row


def not_text(file: Path, error: UnicodeDecodeError) -> UserError:
    line = error.object.count(b"\n", 0, error.start) + 1
    return UserError(f"{file}:{line}: not UTF-8 text. Save the file as UTF-8.")


def begins_like(file: Path, signature: re.Pattern[bytes]) -> bool:
    """Whether `signature` is in the first 64 KiB, which tells labels from stray files."""
    with file.open("rb") as stream:
        return signature.search(stream.read(2**16)) is not None


def fields(row: str) -> list[str]:
    """Split at one kind of separator only, so that a decimal comma is an error, not two numbers."""
    row = row.replace('"', "").rstrip(",; \t")
    return row.split(";" if ";" in row else "," if "," in row else None)


def read_rows(file: Path) -> Iterator[tuple[str, list[float]]]:
    """Yield the place and the numbers of each row of a file that has one object a row."""
    for count, (place, row) in enumerate(read_lines(file), 1):
        check_object_count(count, place)
        # A spreadsheet's #N/A is no comment.
        if row.split()[0] != "#" and (values := fields(row)):
            yield place, [number(value, place) for value in values]


def number(value: object, place: str) -> float:
    try:
        result = float(value)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        raise UserError(f"{place}: expected a number like 12 or 0.5, found {repr(value)[:60]}.")
    return result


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
