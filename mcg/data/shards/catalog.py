"""What plain WebDataset tars hold, learnt in one pass over their headers and labels."""

import hashlib
import os
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import BinaryIO

import msgspec

from mcg.data.formats.record import CATEGORIES, NO_BOXES, OUTLINE, Category, Label, document, parse
from mcg.data.shards.store import FolderStore, Store
from mcg.data.shards.tars import DAMAGE, is_compressed, unpacked, walk
from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.images.decode import IMAGE_SUFFIXES, image_size
from mcg.runtime.children import end_with_parent
from mcg.runtime.console import track
from mcg.runtime.limits import MAX_LABEL_BYTES

VERSION = 1  # of a kept catalog; one of another version is not looked at
MARK_BYTES = 2**17  # at least this much lies between two marks
MEASURED = 32  # of every so many images that state no size, one is measured
WORTH_KEEPING = 1  # seconds
WORTH_PROCESSES = 2**27  # bytes
THREADS = 8

_IMAGES = frozenset(suffix[1:].encode() for suffix in IMAGE_SUFFIXES)


class Contents(msgspec.Struct):
    """Of one tar."""

    samples: int = 0
    bytes: int = 0  # when unpacked
    first_key: str = ""
    crc32: int = 0  # of the keys and labels
    # Where some samples begin, so that reading can start in the middle.
    marked_samples: list[int] = []
    marked_offsets: list[int] = []
    labels: list[tuple[Label, str]] = []  # each with the first key that has it
    coco: bool = False  # whether they are COCO's category ids
    categories: list[Category] = []
    most_objects: int = 0
    long_sides: dict[int, int] = {}


def catalog(store: Store, files: list[str], version: str | None) -> list[Contents]:
    """Kept in the user's cache if it took long. `version` changes when any of the files does."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    kept = home / "mcg" / "catalogs" / f"{version}-{VERSION}.json"
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(kept.read_bytes(), type=list[Contents])
    began, local = time.monotonic(), isinstance(store, FolderStore)
    large = local and sum(store.size(name) or 0 for name in files) > WORTH_PROCESSES
    processes = min(len(os.sched_getaffinity(0)), len(files), 16)
    pool = (
        ProcessPoolExecutor(processes, get_context("fork"), end_with_parent)
        if large
        else ThreadPoolExecutor(1 if local else THREADS)
    )
    try:
        found = list(track(pool.map(partial(_scan, store), files), "Counting samples", len(files)))
    finally:
        pool.shutdown(cancel_futures=True)
    if version and (not local or time.monotonic() - began > WORTH_KEEPING):
        with suppress(OSError, UserError), atomic_file(kept) as scratch:  # a read-only home
            scratch.write_bytes(msgspec.json.encode(found))
    return found


def version_of(store: Store, files: list[str]) -> str | None:
    """A name for the files as they are now. None if their server gives no way to tell."""

    def stamp(name: str) -> str | None:
        with store.reading(name):
            return store.stamp(name)

    with ThreadPoolExecutor(THREADS) as threads:
        found = list(threads.map(stamp, files))
    named = [*zip(map(store.locate, files), found, strict=True)]
    return hashlib.sha256(repr(named).encode()).hexdigest()[:32] if all(found) else None


def _scan(store: Store, name: str) -> Contents:
    scan = _Scan(store.locate(name), seekable=not is_compressed(name))
    with store.reading(name), store.open(name) as file:
        try:
            return scan.run(unpacked(file, name))
        except DAMAGE:
            where = f"after key {scan.key.decode(errors='replace')}" if scan.key else "at its start"
            raise UserError(
                f"{scan.shard}: is damaged, cut short or not a tar, {where}. Copy it again."
            ) from None


class _Scan:
    def __init__(self, shard: str, seekable: bool) -> None:
        self.shard, self.seekable, self.key = shard, seekable, b""
        self.found = Contents(marked_samples=[0], marked_offsets=[0])
        self.labels: dict[Label, str] = {}
        self.categories: set[bytes] = set()
        self.sides: Counter[int] = Counter()

    def run(self, file: BinaryIO) -> Contents:
        """Runs a million times, so it does little unless a sample is the first of its kind."""
        found, labels, sides, decode = self.found, self.labels, self.sides, OUTLINE.decode
        key, count, images, records, crc32, most, mark = b"", 0, 1, 1, 0, 0, MARK_BYTES
        measured: Counter[int] = Counter()
        for offset, member, suffix, size in walk(file, whole=True):
            if member != key:
                if images != 1 or records != 1:
                    self._refuse(images, records)
                if offset >= mark and self.seekable:
                    found.marked_samples.append(count)
                    found.marked_offsets.append(offset)
                    mark = offset + MARK_BYTES
                self.key = key = member
                count, images, records = count + 1, 0, 0
            if (suffix := suffix.lower()) == b"json":
                records += 1
                if size > MAX_LABEL_BYTES:
                    raise UserError(f"{self.place}: its labels are over the limit of 32 MiB.")
                if len(content := file.read(size)) < size:
                    raise EOFError
                crc32 = zlib.crc32(key + content, crc32)
                try:
                    record = decode(content)
                except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
                    record = parse(OUTLINE, document(content), self.place)
                if (own := record.labels) is None:
                    if record.annotations is None:
                        raise UserError(f"{self.place}: {NO_BOXES}.")
                    own, found.coco = [row.category_id for row in record.annotations], True
                if len(own) > most:
                    most = len(own)
                for label in (*own, *record.crowd_labels) if record.crowd_labels else own:
                    if label not in labels:
                        labels[label] = key.decode(errors="replace")
                if record.categories:
                    self._categories(bytes(record.categories))
                if record.width and record.height:
                    sides[round(max(record.width, record.height))] += 1
            elif suffix in _IMAGES:
                images += 1
                if count == 1:
                    found.first_key = key.decode(errors="replace")
                if not sides and (count <= MEASURED or count % MEASURED == 0):
                    with suppress(UserError):  # reading the sample will say so
                        measured[max(image_size(file.read(size)))] += 1
        if images != 1 or records != 1:
            self._refuse(images, records)
        found.samples, found.bytes, found.crc32 = count, file.tell(), crc32
        found.labels, found.most_objects = list(labels.items()), most
        found.long_sides = dict(sides or measured)
        return found

    @property
    def place(self) -> str:
        return place_of(self.shard, self.key.decode(errors="replace"))

    def _categories(self, listed: bytes) -> None:
        if listed not in self.categories:
            self.categories.add(listed)
            new = parse(CATEGORIES, listed, self.place)
            self.found.categories = list(dict.fromkeys(self.found.categories + new))

    def _refuse(self, images: int, records: int) -> None:
        raise UserError(
            f"{self.place}: has {images} images and {records} .json files. Each key needs one of "
            "each, next to each other in the tar. A key ends at its name's first dot."
        )


def place_of(shard: str, key: str) -> str:
    return f"{shard}, key {key}"
