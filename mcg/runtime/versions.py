"""The one rule for stored formats: older versions open, and a newer one is refused."""

from pathlib import Path

from mcg.errors import UserError


def check_version(file: Path | str, kind: str, found: object, newest: int) -> None:
    """`found` is the version that `file` states, and `newest` the one that this release writes."""
    if type(found) is not int or found < 1:
        raise UserError(f"{file}: damaged: its {kind} format version is {found!r}. Restore it.")
    if found > newest:
        raise UserError(
            f"{file}: written by a newer mcg, in {kind} format {found}; this one reads up to "
            f"{newest}. Upgrade mcg-rtdetr."
        )
