"""The two ways to read a tar: streamed through webdataset, or walked from header to header.

Importing webdataset imports torch, and its parser takes twenty times as long for a header. So the
walk serves what must start fast: counting samples, scoring results, and reading a single sample.
"""

import gzip
import lzma
import re
import tarfile
import zlib
from collections.abc import Iterator
from itertools import groupby
from typing import BinaryIO, NamedTuple, cast

BLOCK = tarfile.BLOCKSIZE
SUFFIXES = (".tar", ".tar.gz", ".tgz")
DAMAGE = (tarfile.TarError, ValueError, EOFError, zlib.error, lzma.LZMAError, gzip.BadGzipFile)

_FILE, _PAX, _LONG_NAME = b"0\0", ord("x"), ord("L")
_PAX_PATH = re.compile(rb"(?:^|\n)\d+ path=(.*)\n")
_METADATA = re.compile(rb"__[^/]*__($|/)")


class Members(NamedTuple):
    """The files of one sample."""

    key: str
    contents: dict[str, bytes]  # by what follows the first dot, in lower case


def is_compressed(name: str) -> bool:
    return name.lower().endswith("gz")


def unpacked(file: BinaryIO, name: str) -> BinaryIO:
    return cast(BinaryIO, gzip.GzipFile(fileobj=file)) if is_compressed(name) else file


def streamed(file: BinaryIO) -> Iterator[Members]:
    from webdataset.tariterators import group_by_keys, tar_file_iterator

    # macOS puts a hidden ._NAME beside each file.
    files = tar_file_iterator(file, select_files=lambda name: name.rpartition("/")[2][:1] != ".")
    for sample in group_by_keys(member | {"__url__": ""} for member in files):
        del sample["__url__"]
        yield Members(sample.pop("__key__"), sample)


def walked(file: BinaryIO) -> Iterator[Members]:
    for key, members in groupby(walk(file), lambda member: member[1]):
        contents = {
            suffix.decode(errors="replace").lower(): _read(file, size)
            for _, _, suffix, size in members
        }
        yield Members(key.decode(errors="surrogateescape"), contents)


def walk(file: BinaryIO, whole: bool = False) -> Iterator[tuple[int, bytes, bytes, int]]:
    """Yield each member's offset, key, suffix and size, as webdataset would name it.

    `file` then stands at the member's content. Offsets count from where it stood at first.
    A `whole` tar must end as a finished one does, in zeros.
    """
    read, seek, base = file.read, file.seek, file.tell()
    start = position = 0
    name = None
    while (header := read(BLOCK)) and header[0]:
        if len(header) < BLOCK or header[257:262] != b"ustar":
            raise tarfile.ReadError(f"no tar header at byte {base + position:,}")
        size, kind = int(header[124:135], 8), header[156]
        if size < 0:
            raise tarfile.ReadError("negative size")
        position += BLOCK + (size + BLOCK - 1 & -BLOCK)
        if kind == _PAX:
            if b" path=" in (extended := read(size)) and (path := _PAX_PATH.search(extended)):
                name = path[1]
        elif kind == _LONG_NAME:
            name = read(size).rstrip(b"\0")
        else:
            if name is None:
                name = header[:100].rstrip(b"\0")
                if header[345] and not header[262]:  # ustar's prefix, which GNU's header lacks
                    name = header[345:500].rstrip(b"\0") + b"/" + name
            dot = name.find(b".", stem := name.rfind(b"/") + 1)
            if dot > stem and kind in _FILE and not (name[:2] == b"__" and _METADATA.match(name)):
                yield start, name[:dot], name[dot + 1 :], size
            start, name = position, None
        seek(base + position)
    if whole and (not header or (header + read(2**16)).strip(b"\0")):
        raise tarfile.ReadError("no end of archive")


def _read(file: BinaryIO, size: int) -> bytes:
    if len(content := file.read(size)) < size:
        raise EOFError("unexpected end of data")
    return content
