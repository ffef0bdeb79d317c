"""Where the bytes of shards come from. Nothing else in the package opens a shard."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Store:
    """A folder. It keeps no file open, so forked and spawned workers can share it.

    `size` and `read` raise FileNotFoundError for a name that is not there.
    """

    folder: Path

    def locate(self, name: str) -> str:
        """What to call a file in a message."""
        return str(self.folder / name)

    def size(self, name: str) -> int:
        return (self.folder / name).stat().st_size

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        with (self.folder / name).open("rb") as file:
            file.seek(offset)
            return file.read(length)
