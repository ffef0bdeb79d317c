"""Which samples go into which packed split, so that val shows nothing that was trained on."""

import hashlib
import os
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from mcg.data.dataset import Dataset
from mcg.data.fingerprints import History, fingerprint, seen
from mcg.data.formats.base import RawSplit
from mcg.data.formats.sequences import SequenceSplit
from mcg.data.holdout import hold_out, hold_out_whole
from mcg.data.problems import Problems
from mcg.data.sample import Sample
from mcg.data.split import Split, training_pool
from mcg.data.views import unchanged
from mcg.errors import UserError
from mcg.runtime.console import counted, notice
from mcg.runtime.parallel import parallel_map


class Selection(NamedTuple):
    """The samples that go into one packed split, in order."""

    source: Split
    positions: list[int]
    problems: Problems


def select(dataset: Dataset, history: History | None) -> dict[str, Selection]:
    """`history` is given for training: that of the weights that it starts from."""
    plan = {
        name: Selection(split, list(range(len(split))), split.known_problems())
        for name, split in dataset.splits.items()
    }
    if (pool := training_pool(plan)) is None:
        return plan
    train = plan.pop(pool)
    if history is not None and (other := dataset.splits.get("other")):
        notice(
            f"{dataset.path}: not training on {counted(len(other), 'labelled image')} outside the "
            "splits. `mcg stats` lists them as `other`."
        )
    held: set[int] = set()
    if "val" in plan:
        held = _val_in_train(train.source, plan["val"].source, copies=history is not None)
    if 2 * len(held) > len(train.source):
        if held := _hold_out(train.source, history or History()):
            notice(
                f"{dataset.path}: val only repeats the training images. Holding out "
                f"{len(held):,} of those {len(train.source):,} instead."
            )
            plan["val"] = Selection(train.source, sorted(held), Problems())
    elif held:
        notice(f"{dataset.path}: all of val is in train too. Those images are kept for val only.")
    if "val" not in plan and (held := _hold_out(train.source, history or History())):
        notice(
            f"{dataset.path} has no validation split: holding out {len(held):,} of its "
            f"{len(train.source):,} training images, in runs of neighbouring names."
        )
        plan["val"] = Selection(train.source, sorted(held), Problems())
    train.positions[:] = [position for position in train.positions if position not in held]
    # Neighbouring files are frames of one flight, and training shuffles only so far.
    if not train.source.sequential:
        train.positions.sort(key=_lot)
    return {"train": train, **plan}


def _val_in_train(train: Split, val: Split, copies: bool) -> set[int]:
    """The positions of val's samples in train, if it has every one: the files, or `copies` too."""
    files = [unchanged(split) for split in (train, val)]
    sizes = [one.file_sizes() for one in files if isinstance(one, RawSplit)]
    if len(sizes) < 2 or not sizes[1] <= sizes[0]:  # as a rule, which spares reading them
        return set()

    def identity(sample: Sample) -> object:
        image = sample.fingerprint if copies else os.path.realpath(sample.image)
        return image, sample.xyxy.tobytes(), sample.labels.tobytes()

    ours = {at: identity(sample) for at, sample in _read(train)}
    wanted = {identity(sample) for _, sample in _read(val)}
    return {at for at in ours if ours[at] in wanted} if wanted <= set(ours.values()) else set()


def _hold_out(split: Split, history: History) -> set[int]:
    """What earlier runs held out, and a part of what none of them has seen."""
    samples = dict(_read(split))
    trained, earlier = (
        {at for at, known in zip(samples, seen(samples.values(), some), strict=True) if known}
        for some in history
    )
    new = [at for at in samples if at not in trained and at not in earlier]
    classes = [set(samples[at].labels.tolist()) for at in new]
    first: dict[int | None, str] = {}  # copies of an image go by one name, and so stay together
    if isinstance(source := unchanged(split), SequenceSplit):
        groups = {at: source.sequence_of(at) for at in samples}
        alias = {
            groups[at]: first.setdefault(samples[at].fingerprint, groups[at]) for at in samples
        }
        groups = {at: alias[group] for at, group in groups.items()}
        barred, kept = ({groups[at] for at in some} for some in (trained, earlier))
        kept |= hold_out_whole([groups[at] for at in new], classes, barred | kept)
        return {at for at in samples if groups[at] in kept - barred}
    names = [first.setdefault(samples[at].fingerprint, samples[at].name) for at in new]
    held = hold_out(names, classes) or hold_out([samples[at].name for at in new], classes)
    held = (earlier - trained) | {new[at] for at in held}
    return held if len(held) < len(samples) else set()


def _read(split: Split) -> list[tuple[int, Sample]]:
    """The valid samples with their fingerprints. Packing goes on to name the rest, and stops."""

    def light(sample: Sample) -> Sample:
        image = sample.image if isinstance(sample.image, Path) else b""
        return replace(sample, image=image, fingerprint=fingerprint(sample))

    def attempt(position: int) -> tuple[int, Sample] | None:
        with suppress(UserError):
            return position, light(split.read(position, Problems()))
        return None

    if split.sequential:
        return list(enumerate(map(light, split.stream(range(len(split))))))
    return list(filter(None, parallel_map(attempt, range(len(split)))))


def _lot(position: int) -> bytes:
    """A random sort key that no version of Python or NumPy will change."""
    return hashlib.sha256(str(position).encode()).digest()[:8]
