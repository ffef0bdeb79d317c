"""What `predict` is asked for, checked before any work is done."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from numpy.typing import ArrayLike

from mcg.detections.class_map import ClassMap
from mcg.detections.labels import LabelFormat
from mcg.errors import UserError
from mcg.infer.inputs import Sources, is_video
from mcg.infer.video.options import VideoOptions
from mcg.runtime.choices import check_choice

OutputFormat = Literal["visdrone", "coco", "yolo", "csv", "geojson", "gpkg"]
MAP_FORMATS = "geojson", "gpkg"


@dataclass(frozen=True)
class Plan:
    sources: Sources
    format: OutputFormat | None
    threshold: float | None
    draw: bool
    for_scoring: bool
    as_labels: LabelFormat | None
    classes: ClassMap | None
    lines: Sequence[str | ArrayLike]
    zones: Sequence[str | ArrayLike]
    video: VideoOptions

    def __post_init__(self) -> None:
        check_choice("--format", self.format, OutputFormat)
        check_choice("--as-labels", self.as_labels, LabelFormat)
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UserError(f"--threshold {self.threshold}: give a score from 0 to 1.")
        if self.as_labels and (self.format or self.for_scoring):
            raise UserError("--as-labels sets the format. Leave out --format and --for-scoring.")
        if self.for_scoring and self.format in ("csv", *MAP_FORMATS):
            raise UserError("--for-scoring needs --format visdrone, coco or yolo.")
        videos = [source for source in self.sources.values() if is_video(source)]
        if videos and self.for_scoring:
            raise UserError(f"{videos[0]}: --for-scoring needs images.")
        given = {"--line": len(self.lines)} | {
            f"--{name}": getattr(self.video, name) != default
            for name, default in VideoOptions._field_defaults.items()
        }
        if not videos and (misplaced := next(filter(given.get, given), None)):
            raise UserError(f"{misplaced} needs a video or a stream.")
