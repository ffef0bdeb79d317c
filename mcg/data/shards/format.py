"""The shard format, as docs/data.md specifies it. Shards of every version must stay readable.

Readers skip keys that they do not know, so a new key needs no new version.
"""

import json
import zlib
from typing import NamedTuple, NotRequired, TypedDict

import numpy as np

from mcg.data.sample import Sample

FORMAT = "mcg-shards"
VERSION = 1
INDEX = "index.json"
_SEAL = b',"crc32":'


class Shard(TypedDict):
    """A shard's entry in the index."""

    file: str
    bytes: int
    samples: int
    table: str  # the file that holds its rows
    table_crc32: int
    sealed: NotRequired[bool]  # whether its samples can be checked without the table


class Row(NamedTuple):
    """Where a sample's two members lie in their shard."""

    labels_offset: int
    labels_length: int
    image_offset: int
    image_length: int
    crc32: int  # of the labels followed by the image


def encode_labels(sample: Sample) -> bytes:
    record = {
        "name": sample.name,
        "width": sample.width,
        "height": sample.height,
        "xyxy": sample.xyxy.tolist(),
        "labels": sample.labels.tolist(),
        "ignored_xyxy": sample.ignored_xyxy.tolist(),
        "crowd_xyxy": sample.crowd_xyxy.tolist(),
        "crowd_labels": sample.crowd_labels.tolist(),
        "areas": None if sample.areas is None else sample.areas.tolist(),
        "image_id": sample.image_id,
    }
    if sample.always_ignored:
        record["always_ignored"] = True
    if len(sample.others_xyxy):
        record["others_xyxy"] = sample.others_xyxy.tolist()
    if sample.metres_per_pixel:
        record["metres_per_pixel"] = sample.metres_per_pixel
    if sample.fingerprint is not None:
        record["fingerprint"] = f"{sample.fingerprint:016x}"
    return json.dumps(record, separators=(",", ":")).encode()


def sealed(labels: bytes, image: bytes) -> bytes:
    """`labels` with a last key that holds the CRC-32 of all before it, followed by the image."""
    body = labels.removesuffix(b"}")
    return b"%s%s%d}" % (body, _SEAL, zlib.crc32(image, zlib.crc32(body)))


def is_intact(labels: bytes, image: bytes) -> bool:
    return sealed(labels.rpartition(_SEAL)[0] + b"}", image) == labels


def decode_sample(labels: bytes, image: bytes) -> Sample:
    record = json.loads(labels)
    xyxy, ignored_xyxy, crowd_xyxy = (
        np.array(record[key], np.float64).reshape(-1, 4)
        for key in ("xyxy", "ignored_xyxy", "crowd_xyxy")
    )
    return Sample(
        name=record["name"],
        image=image,
        width=record["width"],
        height=record["height"],
        xyxy=xyxy,
        labels=np.array(record["labels"], np.int64),
        ignored_xyxy=ignored_xyxy,
        crowd_xyxy=crowd_xyxy,
        crowd_labels=np.array(record["crowd_labels"], np.int64),
        areas=None if record["areas"] is None else np.array(record["areas"], np.float64),
        image_id=record["image_id"],
        always_ignored=record.get("always_ignored", False),
        others_xyxy=np.array(record.get("others_xyxy", []), np.float64).reshape(-1, 4),
        metres_per_pixel=record.get("metres_per_pixel"),
        fingerprint=int(record["fingerprint"], 16) if "fingerprint" in record else None,
    )
