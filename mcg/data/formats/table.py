"""Text files with a row of numbers for each object, as VisDrone's and YOLO's are."""

from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from mcg.data.formats.text import check_object_count, numbers
from mcg.runtime.documents import read_text
from mcg.runtime.limits import MAX_LABEL_BYTES, MAX_SEQUENCE_BYTES


class NumberRows:
    """A file's rows, which may differ in length. It labels one image, or a whole `sequence`."""

    def __init__(self, file: Path, sequence: bool = False) -> None:
        self.file = file
        text = read_text(file, MAX_SEQUENCE_BYTES if sequence else MAX_LABEL_BYTES)
        self._lines = [line.rstrip(",; \t") for line in text.replace('"', "").splitlines()]
        if "#" in text:  # a spreadsheet's #N/A is no comment
            self._lines = ["" if line.split()[:1] == ["#"] else line for line in self._lines]
        rows = list(filter(None, self._lines))
        if not sequence:
            check_object_count(len(rows), str(file))
        # One kind of separator only, so that a decimal comma is an error, not two numbers.
        mark = next((mark for mark in ";," if rows and mark in rows[0]), None)
        widths = [row.count(mark) + 1 for row in rows] if mark else [len(r.split()) for r in rows]
        self.widths = np.array(widths, np.int64)
        self.starts = self.widths.cumsum() - self.widths
        self.values = self._values((mark or " ").join(rows), mark) if rows else np.zeros(0)

    def first(self, columns: int) -> NDArray[np.float64]:
        """(rows, columns). Every row must have as many."""
        return self.values[self.starts[:, None] + np.arange(columns)]

    def place(self, row: int) -> str:
        return f"{self.file}:{self._line_numbers[row]}"

    def _values(self, joined: str, mark: str | None) -> NDArray[np.float64]:
        try:
            values = np.loadtxt([joined], delimiter=mark, comments=None, ndmin=1)
            if np.isfinite(values).all():
                return values
        except ValueError:
            pass
        rows = np.repeat(np.arange(len(self.widths)), self.widths)
        return numbers(joined.split(mark), lambda at: self.place(rows[at]))  # names the line

    @cached_property
    def _line_numbers(self) -> list[int]:
        return [number for number, line in enumerate(self._lines, 1) if line]


def first_true(flags: NDArray[np.bool_]) -> int | None:
    return int(flags.argmax()) if flags.any() else None
