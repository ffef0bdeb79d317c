"""Reading a file from a URL as one stream, which resumes where a failed connection left it.

HTTP goes through requests, and object stores through their fsspec drivers. Messages never hold a
URL's credentials.
"""

import io
import os
from collections.abc import Callable
from functools import cache
from http import HTTPStatus
from typing import Any, TypeVar

import requests
import tenacity

from mcg.data.shards.store import shown
from mcg.errors import UserError

T = TypeVar("T")

ATTEMPTS = 8  # in a row that gain no byte
FIRST_PAUSE = 0.5  # seconds, doubling: about a minute in all
SILENCE = 30  # seconds without a byte, after which an attempt has failed
CHUNK = 2**18
OBJECT_BLOCK = 2**23  # what one request asks of an object store
CONNECTIONS = 32  # kept open for each host


class Unreadable(UserError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status  # HTTP's


class Transfer(io.RawIOBase):
    """The bytes of `url` from `start` up to `stop`. Raises FileNotFoundError or UserError."""

    def __init__(self, url: str, start: int = 0, stop: int | None = None) -> None:
        self._url, self._position, self._stop = url, start, stop
        self._http = is_http(url)
        self._source: Any = None
        self.size: int | None = None  # of the whole file, if the server says
        self.stamp: str | None = None  # changes when the file does
        attempt(url, self._connect)

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        """Forwards only, by reading on. Past the end, it stops at the end."""
        target = {os.SEEK_SET: 0, os.SEEK_CUR: self._position}[whence] + offset
        while target > self._position and self.read(min(CHUNK, target - self._position)):
            pass
        return self._position

    def readinto(self, buffer: Any) -> int:
        wanted = (
            len(buffer) if self._stop is None else min(len(buffer), self._stop - self._position)
        )
        content = attempt(self._url, lambda: self._read(wanted)) if wanted > 0 else b""
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        self._disconnect()
        super().close()

    def _read(self, count: int) -> bytes:
        try:
            if self._source is None:
                self._connect()
            # HTTP's `read` would lose what had arrived when a connection drops.
            return self._source.read1(count) if self._http else self._source.read(count)
        except Exception:
            self._disconnect()
            raise

    def _disconnect(self) -> None:
        source, self._source = self._source, None
        if source is not None:
            source.close()

    def _connect(self) -> None:
        before = self.stamp
        self._source = self._request() if self._http else self._open_object()
        if before not in (None, self.stamp):
            raise UserError(f"{shown(self._url)}: changed while it was being read.")

    def _request(self) -> Any:
        headers = {"Accept-Encoding": "identity"}
        if self._position or self._stop:
            headers["Range"] = f"bytes={self._position}-{self._stop - 1 if self._stop else ''}"
        response = _session(os.getpid()).get(
            self._url, headers=headers, stream=True, timeout=SILENCE
        )
        if not response.ok:
            response.close()
            if response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return io.BytesIO()  # the file ends before this position
            response.raise_for_status()
        body, said = response.raw, response.headers
        body.decode_content = True
        partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
        size = said.get("Content-Range" if partial else "Content-Length", "").rpartition("/")[2]
        self.size = int(size) if size.isdigit() and "Content-Encoding" not in said else None
        self.stamp = said.get("ETag") or said.get("Last-Modified")
        unwanted = 0 if partial else self._position  # from a server that ignores ranges
        while unwanted and (content := body.read(min(unwanted, CHUNK))):
            unwanted -= len(content)
        return body

    def _open_object(self) -> Any:
        block = min(OBJECT_BLOCK, self._stop - self._position) if self._stop else OBJECT_BLOCK
        file = file_system(self._url).open(self._url, "rb", block_size=block)
        self.size = file.seek(0, os.SEEK_END)
        file.seek(self._position)
        return file


def is_http(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def attempt(url: str, request: Callable[[], T]) -> T:
    """Makes a request to `url`, and retries while the failure may be temporary."""
    try:
        return _retrying(ATTEMPTS, FIRST_PAUSE)(request)
    except UserError:
        raise
    except Exception as error:  # each driver has its own, whose texts may quote the URL
        status = _status(error)
        if isinstance(error, FileNotFoundError) or status == HTTPStatus.NOT_FOUND:
            raise FileNotFoundError(shown(url)) from None
        tries = f", {ATTEMPTS} times" if _may_pass(error) else ""
        why = f"HTTP {status}" if status else type(error).__name__
        raise Unreadable(
            f"{shown(url)}: cannot be read ({why}{tries}). Check the address, the server and "
            "your credentials. The same command resumes.",
            status,
        ) from None


def file_system(url: str) -> Any:
    import fsspec

    try:
        return fsspec.url_to_fs(url)[0]
    except ImportError as error:  # it names the package to install
        raise UserError(f"{shown(url)}: {error}") from None
    except ValueError:
        raise UserError(f"{shown(url)}: not a URL that fsspec can read.") from None


@cache
def _retrying(attempts: int, first_pause: float) -> tenacity.Retrying:
    return tenacity.Retrying(
        retry=tenacity.retry_if_exception(_may_pass),
        stop=tenacity.stop_after_attempt(attempts),
        wait=tenacity.wait_exponential(first_pause),
        reraise=True,
    )


@cache
def _session(_process: int) -> requests.Session:
    """A forked worker needs its own. It also keeps its parent's, or it would close its sockets."""
    session = requests.Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))
    return session


def _status(error: BaseException) -> int | None:
    failed = error.response if isinstance(error, requests.HTTPError) else None
    return None if failed is None else failed.status_code


def _may_pass(error: BaseException) -> bool:
    if status := _status(error):
        busy = (HTTPStatus.REQUEST_TIMEOUT, HTTPStatus.TOO_MANY_REQUESTS)
        return status in busy or status >= HTTPStatus.INTERNAL_SERVER_ERROR
    lasting = isinstance(error, FileNotFoundError | PermissionError | ValueError | UserError)
    return isinstance(error, Exception) and not lasting
