"""What a data set holds, and what is wrong with it."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mcg.data.check import Faults, check_image
from mcg.data.dataset import Dataset
from mcg.data.fingerprints import fingerprint
from mcg.data.problems import Problem, Problems
from mcg.data.sample import Sample
from mcg.data.split import Split
from mcg.data.unread import tell_unread
from mcg.runtime.console import track

TINY = 8  # px; one cell of a stride-8 feature map


@dataclass(frozen=True)
class SplitStats:
    class_counts: NDArray[np.int64]  # (classes,)
    objects: NDArray[np.int64]  # (images,)
    object_sizes: NDArray[np.float32]  # (boxes,) √(width × height) at the training size
    image_sizes: NDArray[np.int64]  # (images, 2) width, height
    ignored_regions: int
    crowd_boxes: int
    problems: Problems
    names: list[str]  # (images,)
    fingerprints: NDArray[np.uint64]  # (images,)


@dataclass(frozen=True)
class Stats:
    dataset: Dataset
    size: int  # the long side at which objects are measured
    queries: int
    splits: dict[str, SplitStats]

    def to_json(self) -> dict[str, Any]:
        return {
            "format": self.dataset.format,
            "size": self.size,
            "queries": self.queries,
            "splits": {name: self._summary(split) for name, split in self.splits.items()},
        }

    def _summary(self, split: SplitStats) -> dict[str, Any]:
        boxes, pixels = int(split.objects.sum()), split.image_sizes.prod(1)
        return {
            "images": len(split.objects),
            "boxes": boxes,
            "classes": dict(
                zip(self.dataset.classes.names, split.class_counts.tolist(), strict=True)
            ),
            "images_without_objects": int((split.objects == 0).sum()),
            "ignored_regions": split.ignored_regions,
            "crowd_boxes": split.crowd_boxes,
            "smallest_image": split.image_sizes[pixels.argmin()].tolist(),
            "largest_image": split.image_sizes[pixels.argmax()].tolist(),
            "median_object_px": round(float(np.median(split.object_sizes)), 2) if boxes else None,
            "tiny_object_percent": _percent((split.object_sizes < TINY).sum(), boxes),
            "mean_objects": round(float(split.objects.mean()), 2),
            "most_objects": int(split.objects.max()),
            "images_over_queries": int((split.objects > self.queries).sum()),
            "recall_ceiling_percent": _percent(split.objects.clip(0, self.queries).sum(), boxes),
            "images_also_in_train": split.problems.counts[Problem.TRAINING_IMAGE],
            "problems": split.problems.to_json(),
        }


def measure(
    dataset: Dataset,
    size: int = 640,
    queries: int = 300,
    trained_on: NDArray[np.uint64] | None = None,
) -> Stats:
    """Read every label and check every image, so that whatever passes here also packs.

    `trained_on` holds the fingerprints of some weights' training images, which are then counted.
    """
    classes, faults = len(dataset.classes), Faults(dataset.hint)
    splits = {name: _measure(one, classes, size, faults) for name, one in dataset.splits.items()}
    faults.stop_if_any()
    tell_unread(dataset)
    for name, split in splits.items():
        train = splits["train"].fingerprints if name != "train" and "train" in splits else None
        for kind, known in {Problem.TRAINING_IMAGE: train, Problem.KNOWN_IMAGE: trained_on}.items():
            if known is not None:
                flags = np.isin(split.fingerprints, known)
                split.problems.add_rows(kind, flags, split.names.__getitem__)
    return Stats(dataset, size, queries, splits)


def _measure(split: Split, classes: int, size: int, faults: Faults) -> SplitStats:
    problems = split.known_problems()
    has_images = Problem.LABELS_ONLY not in problems.counts

    def checked(sample: Sample) -> Sample:
        unchecked = sample.stored_at or isinstance(sample.image, Path)  # packing checks the rest
        if has_images and unchecked:
            check_image(sample)
        # Without its image, or dozens of packed ones would wait in memory.
        return replace(sample, image=b"", fingerprint=fingerprint(sample))

    class_counts = np.zeros(classes, np.int64)
    object_sizes, image_sizes, names, fingerprints = [], [], [], []
    ignored = crowd = 0
    samples = faults.read(split, range(len(split)), checked, problems)
    for sample in track(samples, f"Reading {split.name}", len(split)):
        class_counts += np.bincount(sample.labels, minlength=classes)
        areas = (sample.xyxy[:, 2:] - sample.xyxy[:, :2]).prod(1)
        scale = size / max(sample.width, sample.height)
        object_sizes.append((np.sqrt(areas) * scale).astype(np.float32))
        image_sizes.append((sample.width, sample.height))
        names.append(sample.name)
        fingerprints.append(sample.fingerprint)
        ignored += len(sample.ignored_xyxy)
        crowd += len(sample.crowd_xyxy)
    return SplitStats(
        class_counts=class_counts,
        objects=np.array([len(sizes) for sizes in object_sizes]),
        object_sizes=np.concatenate([np.zeros(0, np.float32), *object_sizes]),
        image_sizes=np.array(image_sizes),
        ignored_regions=ignored,
        crowd_boxes=crowd,
        problems=problems,
        names=names,
        fingerprints=np.array(fingerprints, np.uint64),
    )


def _percent(part: Any, whole: int) -> float | None:
    return round(100 * float(part) / whole, 2) if whole else None
