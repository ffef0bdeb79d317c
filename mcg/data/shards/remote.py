"""Shards behind a URL: HTTP, or any object store that fsspec has a driver for."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from http import HTTPStatus
from pathlib import Path
from typing import Any, TypeVar

import aiohttp
import fsspec
import tenacity
from filelock import FileLock

from mcg.data.shards.store import FolderStore, shown
from mcg.errors import UserError
from mcg.files import PARTIAL_SUFFIX, atomic_file

T = TypeVar("T")

NETWORK_ERRORS = (aiohttp.ClientError, TimeoutError)
ATTEMPTS = 8
FIRST_PAUSE = 0.5  # seconds, doubling: about a minute in all
SILENCE = 30  # seconds without a byte, after which an attempt has failed


@dataclass(frozen=True)
class UrlStore:
    """Reads each sample with one range request. Messages never hold the URL's credentials."""

    url: str = field(repr=False)

    def locate(self, name: str) -> str:
        return shown(self._address(name))

    def size(self, name: str) -> int | None:
        return self._attempt(name, lambda system, path: system.size(path))

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        span = (
            {"start": offset or None} if length < 0 else {"start": offset, "end": offset + length}
        )
        content = self._attempt(name, lambda system, path: system.cat_file(path, **span))
        if 0 <= length < len(content):
            raise UserError(
                f"{self.locate(name)}: the server ignores range requests. Use another server, or "
                "train with --cache, which fetches whole shards."
            )
        return content

    def _address(self, name: str) -> str:
        folder, mark, query = self.url.partition("?")
        return f"{folder.rstrip('/')}/{name}{mark}{query}"

    def _attempt(self, name: str, request: Callable[[Any, str], T]) -> T:
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_attempt(ATTEMPTS),
            wait=tenacity.wait_exponential(FIRST_PAUSE),
            reraise=True,
        )
        system = _file_system(self.url, os.getpid())
        try:
            return retrying(request, system, self._address(name))
        except Exception as error:  # each driver has its own, whose texts may quote the URL
            cause = _cause(error)
            status = getattr(cause, "status", None)
            if isinstance(cause, FileNotFoundError) or status == HTTPStatus.NOT_FOUND:
                raise FileNotFoundError(name) from None
            tries = f", {ATTEMPTS} times" if _may_pass(error) else ""
            why = f"HTTP {status}" if status else type(cause).__name__
            raise UserError(
                f"{self.locate(name)}: cannot be read ({why}{tries}). Check the address, the "
                "server and your credentials, then give the same command again."
            ) from None


@dataclass(frozen=True)
class CachedStore:
    """Copies a whole file into `folder` at its first use, once for all who share the folder."""

    source: UrlStore
    folder: Path

    def locate(self, name: str) -> str:
        return self._holder(name).locate(name)

    def size(self, name: str) -> int | None:
        return self._holder(name).size(name)

    def read(self, name: str, offset: int = 0, length: int = -1) -> bytes:
        copy = self._copy(name)
        if not copy.exists():
            with FileLock(f"{copy}.lock"):
                if not copy.exists():
                    for left in self.folder.glob(f".{name}.*{PARTIAL_SUFFIX}"):  # by a kill
                        left.unlink()
                    with atomic_file(copy) as scratch:
                        scratch.write_bytes(self.source.read(name))
        return FolderStore(self.folder).read(name, offset, length)

    def _holder(self, name: str) -> FolderStore | UrlStore:
        return FolderStore(self.folder) if self._copy(name).exists() else self.source

    def _copy(self, name: str) -> Path:
        if Path(name).name != name:  # the server's index must not choose where we write
            raise UserError(f"{self.source.locate(name)}: a shard must lie beside its index.")
        return self.folder / name


@cache
def _file_system(url: str, _process: int) -> Any:
    """A forked worker needs its own. It also keeps its parent's, or it would close its sockets."""
    settings = {}
    if url.startswith(("http://", "https://")):
        timeout = aiohttp.ClientTimeout(sock_connect=SILENCE, sock_read=SILENCE)
        settings["client_kwargs"] = {"timeout": timeout, "trust_env": True}
    try:
        return fsspec.url_to_fs(url, **settings)[0]
    except ImportError as error:  # it names the package to install
        raise UserError(f"{shown(url)}: {error}") from None
    except ValueError:
        raise UserError(f"{shown(url)}: not a URL that fsspec can read.") from None


def _cause(error: BaseException) -> BaseException:
    """fsspec reports every failure to learn a size over HTTP as a missing file."""
    if isinstance(error, FileNotFoundError) and isinstance(error.__cause__, NETWORK_ERRORS):
        return error.__cause__
    return error


def _may_pass(error: BaseException) -> bool:
    cause = _cause(error)
    if isinstance(cause, aiohttp.ClientResponseError):
        busy = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        return cause.status in busy or cause.status >= HTTPStatus.INTERNAL_SERVER_ERROR
    lasting = isinstance(cause, FileNotFoundError | PermissionError | ValueError)
    return isinstance(cause, Exception) and not lasting
