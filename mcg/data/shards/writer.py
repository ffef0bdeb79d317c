"""Writing one split's shards."""

import hashlib
import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.format import Row, Shard, encode_labels, sealed

SHARD_BYTES = 128 * 2**20
SHARD_SAMPLES = 1000


class Record(NamedTuple):
    """A sample as it will be stored. Making one is the part of writing that runs in parallel."""

    sample: Sample
    labels: bytes
    image: bytes
    extension: str
    crc32: int
    sha256: bytes

    @classmethod
    def of(cls, sample: Sample, image: bytes, extension: str) -> "Record":
        labels = encode_labels(sample)
        digest = hashlib.sha256(labels)
        digest.update(image)
        labels = sealed(labels, image)
        crc32 = zlib.crc32(image, zlib.crc32(labels))
        return cls(sample, labels, image, extension, crc32, digest.digest())


class SplitWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.shards: list[Shard] = []
        self.sizes: Counter[tuple[int, int]] = Counter()
        self.images = self.boxes = self.most_objects = 0
        self.digest = hashlib.sha256()
        self.fingerprints = bytearray()

    def write(self, records: Iterable[Record]) -> None:
        records = iter(records)
        for first in records:
            self._write_shard(chain([first], records))

    def entry(self, problems: Problems) -> dict[str, Any]:
        """The split's entry in the index."""
        return {
            "images": self.images,
            "boxes": self.boxes,
            "most_objects": self.most_objects,
            "sizes": {f"{w}x{h}": count for (w, h), count in self.sizes.most_common()},
            "sha256": self.digest.hexdigest(),
            "problems": problems.to_json(),
            "shards": self.shards,
            **self._write_fingerprints(),
        }

    def _write_fingerprints(self) -> dict[str, Any]:
        if len(self.fingerprints) < 8 * self.images:
            return {}
        file = f"{self.name}.fingerprints"
        (self.folder / file).write_bytes(self.fingerprints)
        return {"fingerprints": {"file": file, "crc32": zlib.crc32(self.fingerprints)}}

    def _write_shard(self, records: Iterator[Record]) -> None:
        """Take records until the shard is full."""
        from webdataset import TarWriter  # imports torch

        stem = f"{self.name}-{len(self.shards):06d}"
        rows = []
        path = self.folder / f"{stem}.tar"
        with path.open("wb") as file, TarWriter(file, encoder=False, mtime=0) as tar:
            for record in records:
                rows.append(self._write_record(tar, record))
                if len(rows) == SHARD_SAMPLES or tar.tarstream.offset >= SHARD_BYTES:
                    break
        table = json.dumps(rows, separators=(",", ":")).encode()
        (self.folder / f"{stem}.idx").write_bytes(table)
        self.shards.append(
            Shard(
                file=f"{stem}.tar",
                bytes=path.stat().st_size,
                samples=len(rows),
                table=f"{stem}.idx",
                table_crc32=zlib.crc32(table),
                sealed=True,
            )
        )

    def _write_record(self, tar: Any, record: Record) -> Row:
        # The key is a number because webdataset cuts a key at its first dot.
        key = f"{self.images:09d}"
        # One at a time, since webdataset would sort them, and the format has the labels first.
        labels = _write_member(tar, key, "json", record.labels)
        image = _write_member(tar, key, record.extension, record.image)
        sample = record.sample
        self.images += 1
        self.boxes += len(sample.labels)
        self.most_objects = max(self.most_objects, len(sample.labels))
        self.sizes[sample.width, sample.height] += 1
        self.digest.update(record.sha256)
        if sample.fingerprint is not None:
            self.fingerprints += int(sample.fingerprint).to_bytes(8, "little")
        return Row(*labels, *image, record.crc32)


def _write_member(tar: Any, key: str, extension: str, content: bytes) -> tuple[int, int]:
    """Returns the offset and length of the content."""
    offset = tar.tarstream.offset + tarfile.BLOCKSIZE
    tar.write({"__key__": key, extension: content})
    return offset, len(content)
