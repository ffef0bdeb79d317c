"""Which images a model and its ancestors trained on, so that none of them is scored."""

import json
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mcg.data.dataset import Dataset, open_dataset
from mcg.data.fingerprints import History, decode, encode, fingerprints, seen
from mcg.data.problems import Problem, Problems
from mcg.data.shards.store import is_url
from mcg.data.split import Split
from mcg.data.views import Subset
from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.model.hub import locate
from mcg.model.weights import Card, read_weights
from mcg.runtime.console import notice

# What is read just for its fingerprints, where shards have stored none.
MOST_FROM_DISK, MOST_FROM_URL = 2**36, 2**32
LEAST_COST = 2**18  # bytes that take as long to read as any sample does
HISTORY = ".history.json"


class Unseen(NamedTuple):
    """A run's val without what was trained on, and the fields of its card that say so."""

    positions: list[int]
    card: dict[str, Any]

    def of(self, val: Split) -> Split:
        return val if len(self.positions) == len(val) else Subset(val, self.positions)


def history_of(card: Card, weights: Path | None = None) -> History | None:
    """None if it is not known. Weights from before 0.3.0 rely on the run that they lie in."""
    if card.trained_on is not None:
        return History(decode(card.trained_on), decode(card.held_out))
    if weights is None:
        return None
    run = weights.resolve() if weights.is_dir() else weights.resolve().parent
    with suppress(UserError, OSError, ValueError, KeyError, TypeError, RecursionError):
        record = json.loads((run / "run.json").read_bytes())
        data = run / "shards" if (run / "shards").exists() else record["data_path"]
        if not is_url(data):
            dataset = open_dataset(data).for_training()
            val = dataset.splits.get("val")
            trained = fingerprints(dataset.split("train"))
            return History(trained, fingerprints(val)) if val else History(trained)
    return None


def inherited_history(init: str | None) -> History:
    if not init:
        return History()
    return history_of(read_weights(init, exact=False)[2], locate(init)) or History()


def remember(run: Path, history: History, whole: bool = False) -> None:
    """The weights of --init may be gone when the run resumes."""
    with atomic_file(run / HISTORY) as scratch:
        scratch.write_text(json.dumps({"whole": whole, "history": list(map(encode, history))}))


def unseen(dataset: Dataset, run: Path, init: str | None) -> Unseen:
    history, whole = _recalled(run, init)
    train, val = dataset.split("train"), dataset.splits.get("val")
    most = MOST_FROM_URL if isinstance(dataset.path, str) else MOST_FROM_DISK
    too_large = train.stored_fingerprints() is None and len(train) * train.sample_bytes > most
    if too_large:
        notice(
            f"{dataset.path}: too large to read just for its fingerprints, so these weights "
            "will know only the held-out images. Shards from `mcg pack` store them."
        )
    elif not whole:
        history = history._replace(trained=np.union1d(history.trained, fingerprints(train)))
    positions: list[int] = []
    if val is not None:
        own = val.stored_fingerprints()
        # The fingerprints of reduced copies are no match for stored ones, but their labels are.
        known = seen(val, history.trained) if own is None or init else np.isin(own, history.trained)
        positions = np.flatnonzero(~known).tolist()
        if not whole:
            held_out = np.union1d(history.held_out, fingerprints(val))
            history = history._replace(held_out=np.setdiff1d(held_out, history.trained))
        if len(positions) < len(val):
            notice(f"val: skipping {known.sum():,} of {len(val):,} images, which are trained on.")
    if not positions:
        notice("No image is left to validate on: there will be no scores, and `best` is `last`.")
    remember(run, history, whole=True)
    return Unseen(positions, {"trained_on": encode(history[0]), "held_out": encode(history[1])})


def read_differently(packed: Dataset, loose: Dataset) -> bool:
    """Whether `loose` has the images of these shards from 0.2.0, and labels that it misread."""
    problems = Problems()
    ours, theirs = (
        Counter(
            (sample.name.rpartition("/")[2], sample.width, sample.height)
            for split in dataset.splits.values()
            for sample in split.stream(range(len(split)), problems)
        )
        for dataset in (packed, loose)
    )
    skipped = problems.counts[Problem.FLAGGED_BOX] + problems.counts[Problem.ROTATED_BOX]
    return ours == theirs and (skipped > 0 or packed.listed_classes != loose.classes)


def _recalled(run: Path, init: str | None) -> tuple[History, bool]:
    with suppress(OSError, ValueError, KeyError, TypeError):
        stored = json.loads((run / HISTORY).read_bytes())
        return History(*map(decode, stored["history"])), stored["whole"]
    with suppress(UserError):
        return inherited_history(init), False
    notice(f"{init} is gone, so the images that it trained on cannot be recognised.")
    return History(), False
