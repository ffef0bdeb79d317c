"""Packing a data set into shards."""

import hashlib
import io
import json
from contextlib import suppress
from functools import partial
from math import inf
from pathlib import Path
from typing import Any, NamedTuple

from PIL import Image

from mcg.data.check import Faults, check_image
from mcg.data.dataset import Dataset, open_dataset
from mcg.data.holdout import hold_out
from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.shards.format import FORMAT, INDEX, VERSION
from mcg.data.shards.writer import Record, SplitWriter
from mcg.data.split import UNNAMED, Split
from mcg.errors import UserError
from mcg.files import atomic_folder
from mcg.images.decode import load_image, read_header
from mcg.runtime.console import notice, track

DEFAULT_QUALITY = 90


class _Selection(NamedTuple):
    """The samples that go into one packed split, in order."""

    source: Split
    positions: list[int]
    problems: Problems


def pack(
    data: Path | str,
    out: Path,
    *,
    max_side: int | None = None,
    quality: int | None = None,
    train_side: int | None = None,
) -> Dataset:
    """Write `data` as shards in the new folder `out`, which appears whole or not at all.

    Images keep their bytes unless their long side is over `max_side` or a `quality` is given.
    `train_side` limits the short side of the images in train.
    """
    if max_side is not None and max_side < 32:
        raise UserError(f"--max-side {max_side}: give 32 or more pixels.")
    if quality is not None and not 1 <= quality <= 100:
        raise UserError(f"--quality {quality}: give a JPEG quality from 1 to 100.")
    dataset = open_dataset(data)
    classes = [
        {"id": number, "name": name}
        for number, name in zip(dataset.classes.ids, dataset.classes.names, strict=True)
    ]

    def record(split: str, sample: Sample) -> Record:
        short_side = train_side if split == "train" else None
        return Record.of(sample, *_stored_image(sample, max_side, short_side, quality))

    with atomic_folder(Path(out)) as folder:
        splits: dict[str, Any] = {}
        faults = Faults()
        for name, (source, positions, problems) in _select(dataset).items():
            writer = SplitWriter(folder, name)
            records = faults.read(source, positions, partial(record, name), problems)
            writer.write(track(records, f"Packing {name}", len(positions)))
            splits[name] = writer.entry(problems)
            for line in problems.lines(name):
                notice(line)
        faults.stop_if_any()
        content = [classes, {name: split["sha256"] for name, split in splits.items()}]
        index = {
            "format": FORMAT,
            "version": VERSION,
            "fingerprint": hashlib.sha256(json.dumps(content).encode()).hexdigest(),
            "source_format": dataset.format,
            "max_side": max_side,
            "train_side": train_side,
            "quality": quality,
            "classes": classes,
            "splits": splits,
        }
        (folder / INDEX).write_text(json.dumps(index, indent=1) + "\n")
    return open_dataset(out)


def _select(dataset: Dataset) -> dict[str, _Selection]:
    plan = {
        name: _Selection(split, list(range(len(split))), split.known_problems())
        for name, split in dataset.splits.items()
    }
    pool = next((name for name in ("train", "trainval", UNNAMED) if name in plan), None)
    if pool is None or (pool != "train" and "val" in plan):
        return plan
    train = plan.pop(pool)
    # Neighbouring files are frames of one flight, and training shuffles only so far.
    train.positions.sort(key=_lot)
    if "val" not in plan and (held := _hold_out(train.source)):
        notice(
            f"{dataset.path} has no validation split: holding out {len(held):,} of its "
            f"{len(train.source):,} training images, in runs of neighbouring names."
        )
        plan["val"] = _Selection(train.source, sorted(held), Problems())
        train.positions[:] = [position for position in train.positions if position not in held]
    return {"train": train, **plan}


def _hold_out(split: Split) -> set[int]:
    names, classes = [], []
    for position in range(len(split)):
        with suppress(UserError):  # packing goes on to name it, and then stops
            sample = split.read(position, Problems())
            names.append(sample.name)
            classes.append(set(sample.labels.tolist()))
    return hold_out(names, classes)


def _lot(position: int) -> bytes:
    """A random sort key that no version of Python or NumPy will change."""
    return hashlib.sha256(str(position).encode()).digest()[:8]


def _stored_image(
    sample: Sample, max_side: int | None, short_side: int | None, quality: int | None
) -> tuple[bytes, str]:
    """The bytes to store and their extension."""
    source = sample.image
    header = read_header(source, sample.name)
    scale = min(1, (max_side or inf) / max(header.size), (short_side or inf) / min(header.size))
    if scale == 1 and quality is None:
        check_image(source, sample.name)
        return source if isinstance(source, bytes) else source.read_bytes(), header.extension
    width, height = (max(1, round(side * scale)) for side in header.size)
    image = load_image(source, sample.name, at_least=(width, height))
    encoded = io.BytesIO()
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    image.save(encoded, "JPEG", quality=quality or DEFAULT_QUALITY)
    return encoded.getvalue(), "jpg"
