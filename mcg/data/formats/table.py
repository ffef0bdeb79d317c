"""Text files with a row of numbers for each object, as VisDrone's and YOLO's are."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.text import check_object_count, number, read_lines, read_text
from mcg.runtime.limits import MAX_OBJECTS


class NumberRows:
    """A file's rows, which may differ in length."""

    def __init__(self, file: Path) -> None:
        self.file = file
        # All values in file order, and how many each row holds.
        self.values, self.widths = _read_regular(file) or _read_by_row(file)
        self.starts = self.widths.cumsum() - self.widths

    def first(self, columns: int) -> NDArray[np.float64]:
        """(rows, columns). Every row must have as many."""
        return self.values[self.starts[:, None] + np.arange(columns)]

    def place(self, row: int) -> str:
        return self._places[row]

    @cached_property
    def _places(self) -> list[str]:
        """Few files need these, so they are worth a second reading."""
        return [place for place, _ in _fields(self.file)]


def first_true(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def read_rows(file: Path) -> Iterator[list[float]]:
    for count, (place, fields) in enumerate(_fields(file), 1):
        check_object_count(count, place)
        yield [number(field, place) for field in fields]


def _fields(file: Path) -> Iterator[tuple[str, list[str]]]:
    for place, line in read_lines(file):
        row = line.replace('"', "").rstrip(",; \t")
        # One kind of separator only, so that a decimal comma is an error, not two numbers.
        fields = row.split(";" if ";" in row else "," if "," in row else None)
        if fields and line.split()[0] != "#":  # a spreadsheet's #N/A is no comment
            yield place, fields


def _read_regular(file: Path) -> tuple[NDArray[np.float64], NDArray[np.int64]] | None:
    """What programs write, NumPy reads five times as fast. None for any other file."""
    text = read_text(file)
    if text.strip() and len(lines := text.splitlines()) <= MAX_OBJECTS:
        with suppress(ValueError):
            rows = np.loadtxt(lines, delimiter="," if "," in text else None, comments=None, ndmin=2)
            if np.isfinite(rows).all():
                return rows.ravel(), np.full(len(rows), rows.shape[1])
    return None


def _read_by_row(file: Path) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    rows = list(read_rows(file))
    values = [value for row in rows for value in row]
    return np.array(values, np.float64), np.array([len(row) for row in rows], np.int64)
