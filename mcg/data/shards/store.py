"""Where the bytes of shards come from. Nothing but a store opens a shard."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from mcg.errors import UserError
from mcg.runtime.console import without_secrets


class Store(ABC):
    """Fit to be shared by threads and processes. A name that is not there is FileNotFoundError."""

    @abstractmethod
    def locate(self, name: str) -> str:
        """What to call a file in a message."""

    @abstractmethod
    def open(self, name: str, start: int = 0, stop: int | None = None) -> BinaryIO:
        """The file from byte `start`. A server is not asked for the bytes from `stop` on."""

    @abstractmethod
    def stamp(self, name: str) -> str | None:
        """Changes when the file does. None if a server gives no way to tell."""

    def size(self, name: str) -> int | None:
        """None if it would take a request to know."""
        return None

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def read_if_there(self, name: str) -> bytes | None:
        try:
            return self.read(name)
        except FileNotFoundError:
            return None

    @abstractmethod
    def files(self) -> list[str]:
        """The names in the folder and one level down, if there is a way to list them."""

    def damaged(self, name: str, how: str) -> UserError:
        return UserError(f"{self.locate(name)}: {how}. Copy it again, or pack the data again.")

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """Turns the system's errors into messages that name the file."""
        try:
            yield
        except FileNotFoundError:
            raise self.damaged(name, "is missing") from None
        except OSError as error:
            raise UserError(f"{self.locate(name)}: {error}.") from None


@dataclass(frozen=True)
class FolderStore(Store):
    folder: Path

    def locate(self, name: str) -> str:
        return str(self.folder / name)

    def open(self, name: str, start: int = 0, stop: int | None = None) -> BinaryIO:
        file = (self.folder / name).open("rb", buffering=2**16)
        file.seek(start)
        return file

    def stamp(self, name: str) -> str:
        status = (self.folder / name).stat()
        return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"

    def files(self) -> list[str]:
        paths = [*self.folder.glob("*.*"), *self.folder.glob("*/*.*")]
        return [str(path.relative_to(self.folder)) for path in paths]

    def size(self, name: str) -> int:
        return (self.folder / name).stat().st_size


def is_url(location: Path | str) -> bool:
    return re.match(r"[a-z][a-z0-9+]*://", str(location), re.IGNORECASE) is not None


def shown(location: Path | str) -> str:
    """A path or URL for messages and files: without the user, password and query."""
    if not is_url(location):
        return str(location)
    return without_secrets(str(location).replace(" ", "%20"))
