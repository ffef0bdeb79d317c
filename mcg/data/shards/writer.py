"""Writing one split's shards. Importing webdataset's writer would import torch."""

import hashlib
import json
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.format import Row, Shard, encode_labels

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
        crc32 = zlib.crc32(image, zlib.crc32(labels))
        return cls(sample, labels, image, extension, crc32, digest.digest())


class SplitWriter:
    def __init__(self, folder: Path, name: str) -> None:
        self.folder, self.name = folder, name
        self.shards: list[Shard] = []
        self.sizes: Counter[tuple[int, int]] = Counter()
        self.images = self.boxes = self.most_objects = 0
        self.digest = hashlib.sha256()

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
        }

    def _write_shard(self, records: Iterator[Record]) -> None:
        """Take records until the shard is full."""
        stem = f"{self.name}-{len(self.shards):06d}"
        rows = []
        with (self.folder / f"{stem}.tar").open("wb") as tar:
            for record in records:
                rows.append(self._write_record(tar, record))
                if len(rows) == SHARD_SAMPLES or tar.tell() >= SHARD_BYTES:
                    break
            tar.write(bytes(2 * tarfile.BLOCKSIZE))
            size = tar.tell()
        table = json.dumps(rows, separators=(",", ":")).encode()
        (self.folder / f"{stem}.idx").write_bytes(table)
        self.shards.append(
            Shard(
                file=f"{stem}.tar",
                bytes=size,
                samples=len(rows),
                table=f"{stem}.idx",
                table_crc32=zlib.crc32(table),
            )
        )

    def _write_record(self, tar: BinaryIO, record: Record) -> Row:
        # The key is a number because webdataset cuts a key at its first dot.
        key = f"{self.images:09d}"
        labels = _write_member(tar, f"{key}.json", record.labels)
        image = _write_member(tar, f"{key}.{record.extension}", record.image)
        sample = record.sample
        self.images += 1
        self.boxes += len(sample.labels)
        self.most_objects = max(self.most_objects, len(sample.labels))
        self.sizes[sample.width, sample.height] += 1
        self.digest.update(record.sha256)
        return Row(*labels, *image, record.crc32)


def _write_member(tar: BinaryIO, name: str, content: bytes) -> tuple[int, int]:
    """Returns the offset and length of the content."""
    member = tarfile.TarInfo(name)
    member.size = len(content)
    tar.write(member.tobuf(tarfile.USTAR_FORMAT))
    offset = tar.tell()
    tar.write(content)
    tar.write(bytes(-len(content) % tarfile.BLOCKSIZE))
    return offset, len(content)
