"""What a set of detectors is scored on: which classes, and no image that one of them trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from mcg.data.dataset import Dataset, open_unchecked
from mcg.data.fingerprints import decode, seen
from mcg.data.formats.split_names import split_name
from mcg.data.shards import plain
from mcg.data.split import POOLS, UNNAMED, Split, training_pool
from mcg.detections.class_map import ClassesLike, ClassMap
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.eval.benchmark import Scored
from mcg.images.pixel_rule import AS_IT_IS
from mcg.model.hub import locate
from mcg.runtime.console import notice

if TYPE_CHECKING:
    from mcg.model.weights import Card


def scored_images(
    data: Path | str,
    split: str,
    models: Sequence["Path | Card"],
    classes: ClassesLike | None = None,
    include_trained: bool = False,
    results: bool = False,
    bands: str | Sequence[int] | None = None,
) -> Scored:
    """With `results`, files are scored too, whose class names are not known yet."""
    dataset = open_unchecked(data, None, None if classes is None else ClassMap.parse(classes))
    if split_name(split) != "val":
        dataset.split(split)  # a cheap mistake should not wait for torch
    cards = [_card(model) if isinstance(model, Path) else model for model in models]
    dataset = _as_trained(dataset, cards, results, bands)
    trained = _of_all(models, cards, dataset)
    if split_name(split) == "val" and not include_trained and _held_out_of(dataset, cards):
        split = plain.HELD_OUT
    if not len(trained):
        return Scored(dataset, dataset.split(split))
    pool = dataset.splits.get(training_pool(dataset.splits) or "")
    # Where the data has no val, its training images hold what a run held out.
    in_pool = split_name(split) == "val" and "val" not in dataset.splits and pool is not None
    chosen: Split = pool if in_pool and pool is not None else dataset.split(split)
    # Where the labels hold the fingerprints, one pass serves the benchmark too.
    labels = None if chosen.stored_fingerprints() is None else chosen.without_images()
    known = seen(labels or chosen.stream(range(len(chosen))), trained)
    if not (count := int(known.sum())):
        return Scored(dataset, dataset.split(split)) if in_pool else Scored(dataset, chosen, labels)
    if include_trained or split_name(split) in POOLS or split == UNNAMED:
        notice(
            f"{count:,} of these {len(chosen):,} images were trained on, which raises the scores."
        )
        return Scored(dataset, chosen, labels, trained_on=count)
    if known.all():
        raise UserError(
            f"{dataset.path}: all {count:,} images of the split {chosen.name} were trained on. "
            "Give other images, or --include-trained to score these."
        )
    notice(
        f"Skipping {count:,} of {len(chosen):,} images, which were trained on. "
        "--include-trained scores them too."
    )
    positions = np.flatnonzero(~known).tolist()
    return Scored(dataset, chosen, labels, positions, "val" if in_pool else None)


def _held_out_of(dataset: Dataset, cards: Sequence["Card"]) -> bool:
    """Whether a model trained on these plain tars, which may be too large for fingerprints."""
    if dataset.format != plain.FORMAT or "val" in dataset.splits or UNNAMED not in dataset.splits:
        return False
    last = dataset.splits[UNNAMED][-1:]
    return any(seen(last, decode(card.held_out)).any() for card in cards)


def trained_on(weights: Path | str) -> NDArray[np.uint64]:
    """The fingerprints of the images that these weights and their ancestors trained on."""
    from mcg.train.history import history_of  # imports torch

    if (history := history_of(_card(path := locate(weights)), path)) is None:
        raise UserError(f"{weights}: does not record which images it trained on.")
    return history.trained


def _card(path: Path) -> "Card":
    from mcg.model.weights import read_weights

    if path.suffix != ".onnx":
        return read_weights(path)[2]
    from mcg.infer.onnx.exported import Exported

    return Exported.load(path)


def _as_trained(
    dataset: Dataset, cards: Sequence["Card"], results: bool, bands: str | Sequence[int] | None
) -> Dataset:
    """With the models' own --bands and --classes, unless others are given."""
    own = [Classes(card.class_names, card.class_ids) for card in cards]
    if class_map := dataset.class_map:
        if not (results and any(old != new for old, new in class_map.pairs)):
            class_map.check(dataset.listed_classes, *own)
    elif len({card.class_map for card in cards}) == 1 and cards[0].class_map:
        mapped = dataset.listed_classes.names == own[0].names  # as a run's own shards are
        class_map = None if mapped else ClassMap(cards[0].class_map)
    rule = (cards[0].pixel_rule if cards else dataset.pixel_rule).with_bands(bands)
    if dataset.format == "raster" and rule not in (AS_IT_IS, dataset.pixel_rule):
        return open_unchecked(dataset.path, None, class_map, rule)  # its chips are cut by the rule
    return dataset.changed(class_map, rule)


def _of_all(
    models: Sequence["Path | Card"], cards: Sequence["Card"], dataset: Dataset
) -> NDArray[np.uint64]:
    known = [np.zeros(0, np.uint64)]
    for model, card in zip(models, cards, strict=True):
        from mcg.train.history import history_of  # imports torch

        path = model if isinstance(model, Path) else None
        if history := history_of(card, path):
            known.append(history.trained)
        elif "val" not in dataset.splits:
            notice(f"{path or 'The detector'} does not record which images it trained on.")
    return np.concatenate(known)
