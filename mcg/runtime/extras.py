"""Imports of the libraries that a plain install leaves out."""

import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from mcg.errors import UserError


def missing_extra(name: str) -> UserError:
    # This environment's pip finds mcg-rtdetr installed, from wherever, and adds only the extra.
    command = shlex.join([sys.executable, "-m", "pip", "install", f"mcg-rtdetr[{name}]"])
    return UserError(f"this needs the {name} extra. Run: {command}")


@contextmanager
def needs_extra(name: str) -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError:
        raise missing_extra(name) from None
    except ImportError as error:  # OpenCV without libGL, for one
        raise UserError(f"the {name} extra is installed, but does not load: {error}") from None
