"""From any source to a folder of results, counts and pictures, as `mcg predict` does it."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from mcg.detections.class_map import ClassesLike, ClassMap
from mcg.detections.labels import LabelFormat
from mcg.errors import UserError
from mcg.files import PRE_LABELS, atomic_folder, mark_output
from mcg.infer.inputs import Stream, find_sources
from mcg.infer.plan import OutputFormat, Plan
from mcg.infer.summary import Interrupted, Summary
from mcg.infer.video.options import RECONNECT, VideoOptions
from mcg.runtime.console import notice
from mcg.runtime.interrupt import stop_requests

if TYPE_CHECKING:
    from mcg.infer.detector import Detector


def predict(
    detector: "Detector | Path | str",
    source: Path | str | Sequence[Path | str] | Mapping[str, Path | Stream],
    out: Path | str,
    format: OutputFormat | None = None,
    threshold: float | None = None,
    draw: bool = True,
    for_scoring: bool = False,
    *,
    as_labels: LabelFormat | None = None,
    classes: ClassesLike | None = None,
    track: bool = False,
    lines: Sequence[str | ArrayLike] = (),
    zones: Sequence[str | ArrayLike] = (),
    every: int = 1,
    start: float | str = 0,
    end: float | str | None = None,
    reconnect: float = RECONNECT,
) -> Summary:
    """Detect objects, and fill a new folder with results, counts and pictures.

    A damaged file among several is named and skipped, and listed in the summary's `errors`.

    Args:
        detector: A `Detector`, or weights for one.
        source: An image, a GeoTIFF, a video, a folder or glob of those, a stream's address, a
            camera, a list of files, or files by the names that their results are to have.
        out: A new or empty folder.
        format: `visdrone`, `coco`, `yolo` or `csv`, or for rasters `geojson` or `gpkg`. By default
            `visdrone`, and `geojson` too for georeferenced rasters.
        threshold: The lowest score kept. By default the detector's own.
        draw: Write pictures and video with the boxes.
        for_scoring: Results hold all that `mcg eval` scores; the rest keeps the threshold.
        as_labels: Write a `coco`, `yolo` or `voc` data set in place of results and pictures.
        classes: Classes to keep, such as `["car", "van"]`, or a mapping from old names to new.
        track: Follow objects through video, and count each once.
        lines: Lines whose crossings are counted, each `(x1, y1, x2, y2)` or `"name=x1,y1,x2,y2"`.
        zones: Areas whose objects are counted: two opposite corners or a polygon, written alike.
        every: Take every Nth frame of a video.
        start: Where to begin a video, in seconds or as `"1:30"`.
        end: Where to stop it.
        reconnect: The seconds for which a live stream that stopped is tried again.

    Returns:
        The counts by class, and how many images and frames were done.

    Raises:
        Interrupted: A `KeyboardInterrupt`, once the results so far are written.
    """
    plan = Plan(
        dict(source) if isinstance(source, Mapping) else find_sources(source),
        format,
        threshold,
        draw,
        for_scoring,
        as_labels,
        None if classes is None else ClassMap.parse(classes),
        lines,
        zones,
        VideoOptions.of(track or len(lines) > 0, every, start, end, reconnect),
    )
    # Only now, so that a mistake is told before torch has loaded.
    from mcg.infer.detector import Detector
    from mcg.infer.job import Job

    detector = detector if isinstance(detector, Detector) else Detector.load(detector)
    summary = Summary(Path(out).expanduser())
    failure = None
    with stop_requests() as stop, atomic_folder(summary.out, data=bool(as_labels)) as folder:
        if as_labels:
            mark_output(folder, [PRE_LABELS])
        try:
            with ExitStack() as files:
                Job(detector, plan, folder, files, stop, summary).run()
        except Exception as error:
            # Files can be read again, but what a stream showed is gone.
            if not (summary.frames and any(isinstance(s, Stream) for s in plan.sources.values())):
                raise
            failure = error
        if not (summary.images or summary.frames):
            raise KeyboardInterrupt if stop.is_set() else UserError("no file could be read.")
    if failure:
        notice(f"The results so far are in {summary.out}.")
        raise failure
    if stop.is_set():
        raise Interrupted(summary)
    return summary
