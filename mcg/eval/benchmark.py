"""Scoring detectors on one split of a data set, as `mcg eval` and `mcg compare` do."""

from collections.abc import Sequence
from pathlib import Path

from mcg.data.dataset import open_dataset
from mcg.data.shards.store import shown
from mcg.detections import Detections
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
    ) -> None:
        check_engine(protocol, engine)
        dataset = open_dataset(data)
        self.data, self.protocol, self.engine = shown(data), protocol, engine
        self.split = dataset.split(split)
        self.classes = dataset.classes
        self.labels = without_images(self.split)

    def of_detections(
        self, detections: Sequence[Detections], name: str, size: str | None = None
    ) -> Evaluation:
        scores = score(self.labels, detections, self.classes, self.protocol, self.engine)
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
