"""What a detector gets right and wrong at IoU 0.5 and at one confidence threshold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcg.eval.matching import Pairs, match, took
from mcg.eval.tables import Flags, Floats, Found, Ints, Objects

IOU = 0.5
FALLBACK_THRESHOLD = 0.5  # where nothing is found, every threshold gives an F1 of 0


@dataclass(frozen=True)
class Diagnosis:
    threshold: float  # detections of this score or more are kept
    tuned: bool  # the threshold is the one of best F1 on these very images
    hits: Found
    false_alarms: Found
    misses: Objects
    # Counts by true and detected class. The number of classes stands for the background.
    confusions: Counter[tuple[int, int]]
    counts: Ints  # (classes, 3) hits, kept detections and objects

    def confusion_matrix(self, labels: Sequence[int]) -> list[list[int]]:
        """Rows are the true classes `labels`, and columns the detected. Background comes last."""
        labels = [*labels, len(self.counts)]
        return [[self.confusions[true, detected] for detected in labels] for true in labels]

    def errors_by_image(self, images: int) -> Ints:
        wrong = np.concatenate([self.misses.images, self.false_alarms.images])
        return np.bincount(wrong, minlength=images)

    def rates(self, label: int | None = None) -> dict[str, float]:
        """Precision, recall and F1 as fractions, of one class or of all boxes together."""
        hits, kept, objects = (self.counts.sum(0) if label is None else self.counts[label]).tolist()
        return {
            "precision": hits / kept if kept else np.nan,
            "recall": hits / objects if objects else np.nan,
            "F1": 2 * hits / (kept + objects) if objects else np.nan,
        }


def diagnose(
    found: Found, objects: Objects, pairs: Pairs, classes: int, threshold: float | None
) -> Diagnosis:
    """`pairs` are of any classes. No cap applies: a user sees every box above the threshold."""
    wanted = ~objects.crowd
    taken = match(pairs.of_one_class(found, objects).trying_last(~wanted), found, objects, IOU)
    hits = took(taken, wanted)
    counted = (found.labels >= 0) & ~took(taken, ~wanted)
    tuned = threshold is None
    if threshold is None:
        threshold = _best_f1_threshold(found.scores[counted], hits[counted], int(wanted.sum()))

    kept = counted & (found.scores >= threshold)
    hits, false_alarms = kept & hits, kept & ~hits
    misses = wanted.copy()
    misses[taken[hits]] = False

    # A false alarm on a missed object is one mistake: the wrong class.
    mistaken = match(pairs[false_alarms[pairs.found] & misses[pairs.objects]], found, objects, IOU)
    true_labels = np.append(objects.labels, classes)[np.where(hits, taken, mistaken)]
    unseen = misses.copy()
    unseen[mistaken[mistaken >= 0]] = False
    confusions = Counter(zip(true_labels[kept].tolist(), found.labels[kept].tolist(), strict=True))
    confusions.update((label, classes) for label in objects.labels[unseen].tolist())
    columns = found.labels[hits], found.labels[kept], objects.labels[wanted]
    counts = np.column_stack([np.bincount(labels, minlength=classes) for labels in columns])
    verdicts = found[hits], found[false_alarms], objects[misses]
    return Diagnosis(threshold, tuned, *verdicts, confusions, counts)


def _best_f1_threshold(scores: Floats, hits: Flags, objects: int) -> float:
    if not hits.any():
        return FALLBACK_THRESHOLD
    order = np.argsort(-scores)
    f1 = 2 * hits[order].cumsum() / (np.arange(1, len(order) + 1) + objects)
    # A threshold cannot part equal scores.
    last_of_its_score = np.diff(scores[order], append=-np.inf) < 0
    return float(scores[order[np.argmax(f1 * last_of_its_score)]])
