"""Scoring detectors on one split of a data set, as `mcg eval` and `mcg compare` do."""

from collections.abc import Sequence
from pathlib import Path

from mcg.data.dataset import open_dataset
from mcg.data.shards.store import shown
from mcg.detections import Detections
from mcg.errors import UserError
from mcg.eval.results import read_results
from mcg.eval.score import Engine, Protocol, check_engine, score, without_images
from mcg.eval.summary import Evaluation, Setting


class Benchmark:
    """A split's labels, read once, and the protocol to score against them."""

    def __init__(
        self,
        data: Path | str,
        split: str = "val",
        protocol: Protocol = "coco",
        engine: Engine = "numpy",
        threshold: float | None = None,
    ) -> None:
        check_engine(protocol, engine)
        if threshold is not None and not 0 <= threshold <= 1:
            raise UserError(f"threshold {threshold}: give a score from 0 to 1.")
        self.threshold = threshold
        dataset = open_dataset(data)
        self.data, self.protocol, self.engine = shown(data), protocol, engine
        self.split = dataset.split(split)
        self.classes = dataset.classes
        self.labels = without_images(self.split)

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
        return Evaluation(scores, Setting(name, str(self.data), self.split.name, size))

    def of_results(
        self,
        path: Path,
        name: str,
        size: str | None = None,
        id_offset: int = 0,
        allow_missing: bool = False,
    ) -> Evaluation:
        detections = read_results(path, self.labels, self.classes, id_offset, allow_missing)
        return self.of_detections(detections, name, size)
