"""Shards behind a URL: HTTP, or any object store that fsspec has a driver for."""

import glob
import io
import shutil
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path, PurePosixPath
from typing import BinaryIO

from filelock import FileLock

from mcg.data.shards.store import FolderStore, Store, shown
from mcg.data.transfer import CHUNK, Transfer, Unreadable, attempt, file_system, is_http
from mcg.errors import UserError
from mcg.files import PARTIAL_SUFFIX, atomic_file


@dataclass(frozen=True)
class UrlStore(Store):
    url: str = field(repr=False)

    def locate(self, name: str) -> str:
        return shown(self._address(name))

    def open(self, name: str, start: int = 0, stop: int | None = None) -> BinaryIO:
        return io.BufferedReader(Transfer(self._address(name), start, stop), CHUNK)

    def read(self, name: str) -> bytes:
        with Transfer(self._address(name)) as transfer:
            return b"".join(iter(lambda: transfer.read(CHUNK), b""))

    def read_if_there(self, name: str) -> bytes | None:
        try:
            return super().read_if_there(name)
        except Unreadable as error:
            if error.status == HTTPStatus.FORBIDDEN:  # how a bucket that hides its list says 404
                return None
            raise

    def stamp(self, name: str) -> str | None:
        address = self._address(name)
        if not is_http(address):
            return str(attempt(address, lambda: file_system(address).ukey(address)))
        with Transfer(address, 0, 1) as transfer:  # a signed URL may refuse HEAD
            return transfer.stamp and f"{transfer.size} {transfer.stamp}"

    def files(self) -> list[str]:
        if is_http(self.url):
            return []
        system, folder = file_system(self.url), self.url.partition("?")[0].rstrip("/")
        paths = attempt(self.url, lambda: system.find(folder, maxdepth=2))
        prefix = f"{folder.partition('://')[2].strip('/')}/"
        return [path.lstrip("/").removeprefix(prefix) for path in paths]

    def _address(self, name: str) -> str:
        folder, mark, query = self.url.partition("?")
        return f"{folder.rstrip('/')}/{name}{mark}{query}"


@dataclass(frozen=True)
class CachedStore(Store):
    """Copies a whole file into `folder` at its first use, once for all who share the folder."""

    source: UrlStore
    folder: Path

    def locate(self, name: str) -> str:
        return self._holder(name).locate(name)

    def size(self, name: str) -> int | None:
        return self._holder(name).size(name)

    def stamp(self, name: str) -> str | None:
        return self.source.stamp(name)

    def files(self) -> list[str]:
        return self.source.files()

    def read_if_there(self, name: str) -> bytes | None:
        return self.source.read_if_there(name)

    def open(self, name: str, start: int = 0, stop: int | None = None) -> BinaryIO:
        copy = self._copy(name)
        if not copy.exists():
            copy.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(f"{copy}.lock"):
                if not copy.exists():
                    self._fetch(name, copy)
        return FolderStore(self.folder).open(name, start)

    def _fetch(self, name: str, copy: Path) -> None:
        for left in copy.parent.glob(f".{glob.escape(copy.name)}.*{PARTIAL_SUFFIX}"):  # by a kill
            left.unlink()
        with self.source.open(name) as source, atomic_file(copy) as scratch:  # noqa: SIM117
            with scratch.open("wb") as target:
                shutil.copyfileobj(source, target, CHUNK)

    def _holder(self, name: str) -> Store:
        return FolderStore(self.folder) if self._copy(name).exists() else self.source

    def _copy(self, name: str) -> Path:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:  # a server must not choose where we write
            raise UserError(f"{self.source.locate(name)}: a shard must lie within its folder.")
        return self.folder / name
