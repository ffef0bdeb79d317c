"""Where the bytes of shards come from. Nothing but a store opens a shard."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol


class Store(Protocol):
    """Fit to be shared by forked and spawned workers.

    `size` and `read` raise FileNotFoundError for a name that is not there.
    """

    def __hash__(self) -> int: ...

    def locate(self, name: str) -> str:
        """What to call a file in a message."""

    def size(self, name: str) -> int | None:
        """None if a server does not say."""

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes: ...


@dataclass(frozen=True)
class FolderStore:
    folder: Path

    def locate(self, name: str) -> str:
        return str(self.folder / name)

    def size(self, name: str) -> int:
        return (self.folder / name).stat().st_size

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        with (self.folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(length)


def is_url(location: Path | str) -> bool:
    return re.match(r"[a-z][a-z0-9+]*://", str(location)) is not None


def shown(location: Path | str) -> str:
    """A path or URL for messages and files: without the user, password and query."""
    if not is_url(location):
        return str(location)
    scheme, _, rest = str(location).partition("://")
    place, _, query = rest.partition("?")
    # With an @ after a ?, either side may be the secret.
    return f"{scheme}://{'…' if '@' in query else place.rpartition('@')[2]}"
