"""What a detector gets right and wrong at IoU 0.5 and at its confidence threshold of best F1."""

from dataclasses import dataclass

import numpy as np

from mcg.eval.matching import Pairs, match, took
from mcg.eval.tables import Flags, Floats, Found, Ints, Objects

IOU = 0.5
FALLBACK_THRESHOLD = 0.5  # where nothing is found, every threshold gives an F1 of 0


@dataclass(frozen=True)
class Diagnosis:
    threshold: float  # detections of this score or more are kept
    hits: Found
    false_alarms: Found
    misses: Objects
    confusion: Ints  # (classes + 1, classes + 1) true by detected class; the last is background

    def errors_by_image(self, images: int) -> Ints:
        wrong = np.concatenate([self.misses.images, self.false_alarms.images])
        return np.bincount(wrong, minlength=images)

    def rates(self, label: int | None = None) -> dict[str, float]:
        """Precision, recall and F1 as fractions, of one class or of all boxes together."""
        chosen = slice(-1) if label is None else slice(label, label + 1)
        hits = int(self.confusion.diagonal()[chosen].sum())
        kept, objects = int(self.confusion[:, chosen].sum()), int(self.confusion[chosen].sum())
        return {
            "precision": hits / kept if kept else np.nan,
            "recall": hits / objects if objects else np.nan,
            "F1": 2 * hits / (kept + objects) if objects else np.nan,
        }


def diagnose(found: Found, objects: Objects, pairs: Pairs, classes: int) -> Diagnosis:
    """`pairs` are of any classes. No cap applies: a user sees every box above the threshold."""
    wanted = ~objects.crowd
    taken = match(pairs.of_one_class(found, objects).trying_last(~wanted), found, objects, IOU)
    hits = took(taken, wanted)
    counted = (found.labels >= 0) & ~took(taken, ~wanted)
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
    confusion = np.zeros((classes + 1, classes + 1), np.int64)
    np.add.at(confusion, (true_labels[kept], found.labels[kept]), 1)
    confusion[:-1, -1] = np.bincount(objects.labels[unseen], minlength=classes)
    return Diagnosis(threshold, found[hits], found[false_alarms], objects[misses], confusion)


def _best_f1_threshold(scores: Floats, hits: Flags, objects: int) -> float:
    if not hits.any():
        return FALLBACK_THRESHOLD
    order = np.argsort(-scores)
    f1 = 2 * hits[order].cumsum() / (np.arange(1, len(order) + 1) + objects)
    # A threshold cannot part equal scores.
    last_of_its_score = np.diff(scores[order], append=-np.inf) < 0
    return float(scores[order[np.argmax(f1 * last_of_its_score)]])
