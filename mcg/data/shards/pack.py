"""Packing a data set into shards."""

import hashlib
import io
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import partial
from math import inf
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mcg.data.check import Faults, check_image
from mcg.data.dataset import Dataset, open_dataset
from mcg.data.fingerprints import History, fingerprint, fingerprints
from mcg.data.problems import Problem
from mcg.data.sample import Sample
from mcg.data.shards.format import FORMAT, INDEX, VERSION
from mcg.data.shards.selection import select
from mcg.data.shards.writer import Record, SplitWriter
from mcg.data.unread import tell_unread
from mcg.detections.class_map import ClassesLike
from mcg.errors import UserError
from mcg.files import atomic_folder, check_writable
from mcg.images.decode import load_image, read_header
from mcg.images.pixel_rule import AS_IT_IS
from mcg.runtime.console import notice, track

DEFAULT_QUALITY = 90


def pack(
    data: Path | str | Dataset,
    out: Path | str,
    *,
    max_side: int | None = None,
    quality: int | None = None,
    train_side: int | None = None,
    classes: ClassesLike | None = None,
    bands: str | Sequence[int] | None = None,
    history: History | None = None,
) -> Dataset:
    """Write `data` as shards in the new folder `out`, which appears whole or not at all.

    Images keep their bytes unless their long side is over `max_side` or a `quality` is given.
    `train_side` limits the short side of the images in train. `classes` and `bands` are those of
    `open_dataset`. A hold-out avoids what the weights with this `history` trained on.
    """
    if max_side is not None and max_side < 32:
        raise UserError(f"--max-side {max_side}: give 32 or more pixels.")
    if quality is not None and not 1 <= quality <= 100:
        raise UserError(f"--quality {quality}: give a JPEG quality from 1 to 100.")
    check_writable(out := Path(out).expanduser())
    dataset = (
        data if isinstance(data, Dataset) else open_dataset(data, classes=classes, bands=bands)
    )
    dataset = dataset.with_pixel_range()
    listed = [
        {"id": number, "name": name}
        for number, name in zip(dataset.classes.ids, dataset.classes.names, strict=True)
    ]

    def record(split: str, sample: Sample) -> Record:
        short_side = train_side if split == "train" else None
        sample = replace(sample, fingerprint=fingerprint(sample))
        return Record.of(sample, *_stored_image(sample, max_side, short_side, quality))

    with atomic_folder(out, data=True) as folder:
        splits: dict[str, Any] = {}
        faults = Faults(dataset.hint)
        for name, (source, positions, problems) in select(dataset, history).items():
            writer = SplitWriter(folder, name)
            records = faults.read(source, positions, partial(record, name), problems)
            writer.write(track(records, f"Packing {name}", len(positions)))
            splits[name] = writer.entry(problems)
            for line in problems.lines(name):
                notice(line)
        faults.stop_if_any()
        tell_unread(dataset)
        content: list[Any] = [listed, {name: split["sha256"] for name, split in splits.items()}]
        if dataset.pixel_rule != AS_IT_IS:
            content.append(asdict(dataset.pixel_rule))
        index = {
            "format": FORMAT,
            "version": VERSION,
            "fingerprint": hashlib.sha256(json.dumps(content).encode()).hexdigest(),
            "source_format": dataset.format,
            "max_side": max_side,
            "train_side": train_side,
            "quality": quality,
            "classes": listed,
            "pixel_rule": asdict(dataset.pixel_rule),
            "splits": splits,
        }
        (folder / INDEX).write_text(json.dumps(index, indent=1) + "\n")
    packed = open_dataset(out)
    if history is None and {"train", "val"} <= set(packed.splits):
        val, train = (fingerprints(packed.splits[name]) for name in ("val", "train"))
        if count := np.isin(val, train).sum():
            notice(f"val: {Problem.TRAINING_IMAGE.value}: {count:,}")
    return packed


def _stored_image(
    sample: Sample, max_side: int | None, short_side: int | None, quality: int | None
) -> tuple[bytes, str]:
    """The bytes to store and their extension."""
    source = sample.image
    header = read_header(source, sample.place)
    scale = min(1, (max_side or inf) / max(header.size), (short_side or inf) / min(header.size))
    if scale == 1 and quality is None:
        check_image(sample)
        return source if isinstance(source, bytes) else source.read_bytes(), header.extension
    width, height = (max(1, round(side * scale)) for side in header.size)
    image = load_image(source, sample.place, (width, height), sample.pixel_rule, strict=True)
    encoded = io.BytesIO()
    image = image.resize((width, height), Image.Resampling.BICUBIC)
    image.save(encoded, "JPEG", quality=quality or DEFAULT_QUALITY)
    return encoded.getvalue(), "jpg"
