"""CSV files that a spreadsheet opens as they are."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

Cells = Sequence[str | float | None]
WriteRows = Callable[[Iterable[Cells]], None]

_FORMULA = ("=", "+", "-", "@")


@contextmanager
def table_writer(path: Path, header: Cells) -> Iterator[WriteRows]:
    """Yields a function that adds rows. None is an empty cell."""
    # Excel takes a file without a byte order mark to be in the system's code page.
    with path.open("w", encoding="utf-8-sig", errors="backslashreplace", newline="") as file:
        writer = csv.writer(file)

        def write(rows: Iterable[Cells]) -> None:
            writer.writerows([_text(c) if isinstance(c, str) else c for c in row] for row in rows)

        write([header])
        yield write


def _text(cell: str) -> str:
    """An apostrophe keeps a spreadsheet from running a name as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA) else cell
