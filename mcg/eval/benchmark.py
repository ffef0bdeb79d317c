"""Scoring detectors on one split of a data set, as `mcg eval` and `mcg compare` do."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mcg.data.dataset import Dataset, open_dataset
from mcg.data.sample import Sample
from mcg.data.shards.store import shown
from mcg.data.split import Split
from mcg.data.views import Subset
from mcg.detections import Detections
from mcg.errors import UserError
from mcg.eval.results import read_results
from mcg.eval.score import Engine, Protocol, check_engine, score
from mcg.eval.summary import Evaluation, Setting


class Scored(NamedTuple):
    """The images to score."""

    dataset: Dataset
    split: Split
    labels: list[Sample] | None = None  # the split's, if they have been read
    positions: list[int] | None = None  # in the split, where the rest were trained on
    name: str | None = None  # of those, if it is not the split's
    trained_on: int = 0  # how many of them a detector trained on


class Benchmark:
    """A split's labels, read once, and the protocol to score against them."""

    def __init__(
        self,
        data: Path | str,
        split: str = "val",
        protocol: Protocol = "coco",
        engine: Engine = "numpy",
        threshold: float | None = None,
        scored: Scored | None = None,
    ) -> None:
        check_engine(protocol, engine)
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"threshold {threshold}: give a score from 0 to 1.")
        self.threshold = threshold
        if scored is None:
            scored = Scored(dataset := open_dataset(data), dataset.split(split))
        self.data, self.protocol, self.engine = shown(data), protocol, engine
        self._scored, self._all_labels = scored, scored.labels or scored.split.without_images()
        self.classes, self.class_map = scored.dataset.classes, scored.dataset.class_map
        self.split, self.labels = scored.split, self._all_labels
        if scored.positions is not None:
            self.split = Subset(scored.split, scored.positions)
            self.split.name = scored.name or self.split.name
            self.labels = [self._all_labels[at] for at in scored.positions]

    def of_detections(
        self,
        detections: Sequence[Detections],
        name: str,
        size: str | None = None,
        threshold: float | None = None,
    ) -> Evaluation:
        """`threshold` is the detector's own, which serves unless the benchmark has one."""
        at = threshold if self.threshold is None else self.threshold
        scores = score(self.labels, detections, self.classes, self.protocol, self.engine, at)
        trained = self._scored.trained_on, len(self._all_labels) - len(self.labels)
        return Evaluation(scores, Setting(name, str(self.data), self.split.name, size, *trained))

    def of_results(
        self,
        path: Path,
        name: str,
        size: str | None = None,
        id_offset: int = 0,
        allow_missing: bool = False,
    ) -> Evaluation:
        how = id_offset, allow_missing, self.class_map, self._scored.dataset.listed_classes
        detections = read_results(path, self._all_labels, self.classes, *how)
        if self._scored.positions is not None:
            detections = [detections[at] for at in self._scored.positions]
        return self.of_detections(detections, name, size)
