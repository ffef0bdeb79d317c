"""Finds weights on disk or on the Hugging Face Hub. Imports no torch."""

from pathlib import Path

from mcg.errors import UserError


def locate(source: Path | str) -> Path:
    """The file or folder that `source` names."""
    if not (path := Path(source).expanduser()).exists():
        raise UserError(f"{source}: no such file or folder.")
    return path
