"""Fetching one file over HTTP, resuming where an earlier try stopped."""

from collections.abc import Iterator
from http import HTTPStatus
from http.client import HTTPException, HTTPResponse, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import Request, urlopen

from mcg.errors import UserError
from mcg.runtime.console import track

_CHUNK = 2**18
_TIMEOUT = 30  # seconds of silence


def fetch(url: str, file: Path) -> None:
    """Complete `file` from `url`. A dropped connection is taken up again while that gains bytes."""
    while True:
        before = _size(file)
        try:
            return _fetch_rest(url, file)
        except HTTPError as error:
            if before and error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                return None  # there was no rest
            raise UserError(f"{url}: {error}. Name another --mirror, or try later.") from None
        except (OSError, HTTPException) as error:
            if _size(file) <= before:
                raise UserError(
                    f"{url}: {getattr(error, 'reason', error)}. The same command resumes; "
                    "--mirror names another server."
                ) from None


def _fetch_rest(url: str, file: Path) -> None:
    start = _size(file)
    request = Request(url, headers={"Range": f"bytes={start}-"} if start else {})
    with urlopen(request, timeout=_TIMEOUT) as response:
        resumed = response.status == HTTPStatus.PARTIAL_CONTENT
        chunks = -(-response.length // _CHUNK) if response.length else None
        with file.open("ab" if resumed else "wb") as output:
            for chunk in track(_chunks(response), f"Fetching {url.rpartition('/')[2]}", chunks):
                output.write(chunk)


def _chunks(response: HTTPResponse) -> Iterator[bytes]:
    while chunk := response.read(_CHUNK):
        yield chunk
    if response.length:  # read(n) ends quietly when the connection drops
        raise IncompleteRead(b"", response.length)


def _size(file: Path) -> int:
    return file.stat().st_size if file.exists() else 0
