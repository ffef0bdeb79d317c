"""Recognising an image by its content, so that no model is scored on what it trained on."""

import base64
import hashlib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.images.decode import image_size
from mcg.runtime.parallel import parallel_map

_METADATA = re.compile(rb"\xff[\xe0-\xef\xfe]")  # a JPEG's APP and comment segments


class History(NamedTuple):
    """The fingerprints of the images that a model and its ancestors have seen."""

    trained: NDArray[np.uint64] = np.zeros(0, np.uint64)
    held_out: NDArray[np.uint64] = np.zeros(0, np.uint64)


def fingerprint(sample: Sample) -> int:
    """64 bits of the original image file. Stored ones must stay valid, so this never changes."""
    if sample.fingerprint is not None:
        return sample.fingerprint
    if isinstance(sample.image, Path):
        with suppress(OSError):
            return _digest(_without_metadata(sample.image.read_bytes()))
    elif sample.image:
        with suppress(UserError):
            if image_size(sample.image) == (sample.width, sample.height):
                return _digest(_without_metadata(sample.image))
    return _by_labels(sample)


def fingerprints(split: Split) -> NDArray[np.uint64]:
    """One for each sample. Unless shards have stored them, this reads every image."""
    if (stored := split.stored_fingerprints()) is not None:
        return stored
    found = parallel_map(fingerprint, split.stream(range(len(split))))
    return np.fromiter(found, np.uint64, len(split))


def seen(samples: Iterable[Sample], known: NDArray[np.uint64]) -> NDArray[np.bool_]:
    """Which samples are among the fingerprints."""
    if not len(known):
        return np.zeros(sum(1 for _ in samples), bool)
    pairs = parallel_map(lambda sample: (fingerprint(sample), _by_labels(sample)), samples)
    found = np.isin(np.array(list(pairs), np.uint64), known).reshape(-1, 2)
    return found[:, 0] | found[:, 1]


def encode(known: NDArray[np.uint64]) -> str:
    """As weights carry them: 11 characters an image."""
    return base64.b64encode(np.unique(known).astype("<u8").tobytes()).decode()


def decode(text: str | None) -> NDArray[np.uint64]:
    return np.frombuffer(base64.b64decode(text or ""), "<u8")


def _by_labels(sample: Sample) -> int:
    """For a reduced copy whose shard does not say what its original was."""
    boxes = sample.xyxy.round().astype("<i8").tobytes()
    name = sample.name.rpartition("/")[2].encode(errors="replace")
    return _digest(b"%s %d %d %s" % (name, sample.width, sample.height, boxes))


def _without_metadata(content: bytes) -> memoryview:
    """Tools add and strip a JPEG's EXIF and comments, and leave its pixels alone."""
    start = 2 if content.startswith(b"\xff\xd8") else 0
    while start and _METADATA.match(content, start):
        start += 2 + int.from_bytes(content[start + 2 : start + 4])
    return memoryview(content)[start:]


def _digest(content: bytes | memoryview) -> int:
    return int.from_bytes(hashlib.sha256(content).digest()[:8])
