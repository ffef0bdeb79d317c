"""Imports of the libraries that a plain install leaves out."""

from collections.abc import Iterator
from contextlib import contextmanager

from mcg.errors import UserError


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise UserError(
            f"this needs the {name} extra ({error}). In the source folder, run: "
            f"pip install '.[{name}]'"
        ) from None
