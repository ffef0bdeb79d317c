"""Score detections against labelled images."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from mcg.data.sample import Sample
from mcg.detections import Detections
from mcg.detections.classes import Classes
from mcg.errors import UserError
from mcg.eval import coco, visdrone
from mcg.eval.curves import rankings
from mcg.eval.diagnosis import Diagnosis, diagnose
from mcg.eval.matching import overlapping
from mcg.eval.tables import Floats, Ints, found_of, objects_of
from mcg.runtime.choices import check_choice

Protocol = Literal["coco", "visdrone"]
Engine = Literal["numpy", "pycocotools"]

MOST_DENSE = 200  # classes whose confusions are also written as a full matrix


@dataclass(frozen=True)
class ClassScores:
    name: str
    id: int
    objects: int
    metrics: dict[str, float]  # the protocol's, then precision, recall and F1 at the threshold


@dataclass(frozen=True)
class Scores:
    """Metrics are in percent. One with nothing to measure is NaN here and null in JSON."""

    protocol: Protocol
    images: int
    metrics: dict[str, float]  # the protocol's
    rates: dict[str, float]  # precision, recall and F1 of all boxes at the threshold
    per_class: list[ClassScores]  # in the order of the data set's classes
    precision50: Floats  # (classes, 101) precision over recall at IoU 0.5, as fractions
    diagnosis: Diagnosis

    @property
    def threshold(self) -> float:
        """The confidence of `rates`. Unless `score` was given one, it is that of best F1."""
        return self.diagnosis.threshold

    @property
    def objects(self) -> int:
        return sum(one.objects for one in self.per_class)

    @property
    def by_name(self) -> dict[str, ClassScores]:
        """`per_class` by name. Classes that share a name have their ids added."""
        uses = Counter(one.name for one in self.per_class)
        return {
            one.name if uses[one.name] == 1 else f"{one.name} ({one.id})": one
            for one in self.per_class
        }

    def to_json(self) -> dict[str, Any]:
        seen, classes = self.diagnosis, len(self.per_class)
        return {
            "protocol": self.protocol,
            "images": self.images,
            "objects": self.objects,
            **_nullable(self.metrics),
            "threshold": self.threshold,
            "threshold_tuned": seen.tuned,
            **_nullable(self.rates),
            "per_class": {
                name: {"id": one.id, "objects": one.objects, **_nullable(one.metrics)}
                for name, one in self.by_name.items()
            },
            "confusion": seen.confusion_matrix(range(classes)) if classes <= MOST_DENSE else None,
            "confusions": [[*pair, count] for pair, count in sorted(seen.confusions.items())],
        }


def without_images(samples: Iterable[Sample]) -> list[Sample]:
    """The labels alone: a packed split's samples carry their images' bytes."""
    return [replace(sample, image=b"") for sample in samples]


def score(
    samples: Iterable[Sample],
    detections: Sequence[Detections],
    classes: Classes,
    protocol: Protocol = "coco",
    engine: Engine = "numpy",
    threshold: float | None = None,
) -> Scores:
    """Score `detections`, which are in the order of `samples`.

    A detection's class is matched to `classes` by name; one that is not among them is not scored.
    Precision and recall are at `threshold`, or else at the confidence of best F1 on these images.
    """
    check_engine(protocol, engine)
    samples = without_images(samples)
    if len(samples) != len(detections):
        raise ValueError(f"{len(samples)} samples, but detections for {len(detections)}")
    found = found_of(detections, classes)
    samples = [
        _skipping(sample, protocol, found.labels[found.rows_of(image)])
        if sample.always_ignored
        else sample
        for image, sample in enumerate(samples)
    ]
    objects = objects_of(samples)
    image_keys = _image_keys(samples, protocol)
    if protocol == "visdrone":
        found = found[visdrone.outside_ignored_regions(found, samples)]
        objects = objects[visdrone.outside_ignored_regions(objects, samples)]

    pairs = overlapping(found, objects)
    if engine == "pycocotools":
        from mcg.eval import reference

        outcome = reference.evaluate(found, objects, image_keys, len(classes))
    else:
        evaluate = {"coco": coco.evaluate, "visdrone": visdrone.evaluate}[protocol]
        ranked = rankings(found, image_keys, len(classes))
        outcome = evaluate(found, objects, pairs.of_one_class(found, objects), ranked)
    diagnosis = diagnose(found, objects, pairs, len(classes), threshold)

    per_class = [
        ClassScores(
            name,
            classes.ids[k],
            int(diagnosis.counts[k, 2]),
            _percent({metric: v[k] for metric, v in outcome.by_class.items()} | diagnosis.rates(k)),
        )
        for k, name in enumerate(classes.names)
    ]
    metrics = _percent({metric: outcome.mean(metric) for metric in outcome.by_class})
    rates = _percent(diagnosis.rates())
    return Scores(protocol, len(samples), metrics, rates, per_class, outcome.precision50, diagnosis)


def _skipping(sample: Sample, protocol: Protocol, detected: Ints) -> Sample:
    """With its ignored regions and crowd boxes in the one form that the protocol skips."""
    if protocol == "visdrone":
        regions = np.vstack([sample.ignored_xyxy, sample.crowd_xyxy])
        none = sample.crowd_labels[:0]
        return replace(sample, ignored_xyxy=regions, crowd_xyxy=regions[:0], crowd_labels=none)
    labels = np.unique(detected[detected >= 0])
    return replace(
        sample,
        crowd_xyxy=np.vstack([sample.crowd_xyxy, np.tile(sample.ignored_xyxy, (len(labels), 1))]),
        crowd_labels=np.append(sample.crowd_labels, labels.repeat(len(sample.ignored_xyxy))),
    )


def check_engine(protocol: Protocol, engine: Engine) -> None:
    check_choice("--protocol", protocol, Protocol)
    check_choice("--engine", engine, Engine)
    if engine == "pycocotools" and protocol != "coco":
        raise UserError(f"pycocotools has no {protocol} protocol. Leave --engine out.")


def _image_keys(samples: Sequence[Sample], protocol: Protocol) -> list[Any]:
    """What orders images, and with them equal scores: pycocotools' ids, or the toolkit's files."""
    ids = [sample.image_id for sample in samples]
    return ids if protocol == "coco" and None not in ids else [f"{s.name}.txt" for s in samples]


def _percent(fractions: dict[str, float]) -> dict[str, float]:
    return {name: 100 * float(value) for name, value in fractions.items()}


def _nullable(metrics: dict[str, float]) -> dict[str, float | None]:
    return {name: None if math.isnan(value) else value for name, value in metrics.items()}
