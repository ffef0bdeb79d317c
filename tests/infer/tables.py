import csv
from contextlib import suppress


def read_table(path):
    """Rows as dicts, with numbers as numbers."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        return [{key: _value(text) for key, text in row.items()} for row in csv.DictReader(file)]


def _value(text):
    with suppress(ValueError):
        return float(text)
    return text
