from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from tyro.conf import UseAppendAction

from mcg.allocator import keep_freed_memory
from mcg.errors import UserError
from mcg.runtime.console import counted, notice

if TYPE_CHECKING:
    from mcg.infer.summary import Summary


def run(
    weights: Path,
    source: str,
    /,
    out: Path,
    format: Literal["visdrone", "coco", "yolo", "csv", "geojson", "gpkg"] | None = None,
    as_labels: Literal["coco", "yolo", "voc"] | None = None,
    threshold: float | None = None,
    classes: str | None = None,
    size: str | None = None,
    tile: int | None = None,
    nms_iou: float | None = None,
    bands: str | None = None,
    track: bool = False,
    line: Annotated[tuple[str, ...], UseAppendAction] = (),
    zone: Annotated[tuple[str, ...], UseAppendAction] = (),
    every: int = 1,
    start: str = "0",
    end: str | None = None,
    reconnect: float = 30,
    draw: bool = True,
    for_scoring: bool = False,
    json: bool = False,
    device: str | None = None,
) -> None:
    """Detect and count objects in images, maps, video or a live stream.

    Args:
        weights: A run folder, a weights file, a Hub name or an ONNX file from `mcg export`.
        source: An image, a GeoTIFF, a video, a folder or quoted glob of those, an RTSP or HTTP
            address, or a camera such as /dev/video0.
        out: A new folder for the results.
        format: The format of the results. By default visdrone, and geojson too for a GeoTIFF.
        as_labels: Write a data set to correct in a labelling tool, in place of results.
        threshold: The lowest score kept, from 0 to 1. By default the one of best F1 in validation.
        classes: Keep, drop, merge or rename classes: car,van or car=vehicle,van=vehicle,* or a
            file.
        size: The input size, N or HxW. By default the one the model was trained at.
        tile: Run on overlapping tiles of this side, in pixels; 0 for none. By default, large
            frames get tiles at the scale of training.
        nms_iou: The IoU above which duplicates are dropped; 1 for none. By default validation's
            choice.
        bands: Three bands of a multi-band file, such as 4,3,2. By default those of training.
        track: Follow objects through a video, count each once, and write tracks.txt in
            VisDrone-MOT's format.
        line: Count the objects that cross [NAME=]X1,Y1,X2,Y2, in pixels. It turns on --track.
        zone: Count the objects in [NAME=]X,Y,X,Y,...: two opposite corners, or a polygon.
        every: Process only every Nth frame of a video.
        start: Where to begin a video: seconds, MM:SS or HH:MM:SS.
        end: Where to stop it.
        reconnect: How many seconds to keep retrying a live stream that stopped.
        draw: Draw the detections on copies of the images or the video.
        for_scoring: Keep every detection that `mcg eval` scores, as for a challenge submission.
        json: Print the counts as one JSON object.
        device: cpu, cuda or cuda:N. By default a GPU if there is one.
    """
    from mcg.infer.inputs import find_sources

    sources = find_sources(source)  # a mistake here is reported before torch has loaded

    from mcg.infer.detector import Detector
    from mcg.infer.predict import predict
    from mcg.infer.summary import Interrupted

    keep_freed_memory()
    detector = Detector.load(weights, size, device, tile, nms_iou, bands=bands)
    try:
        summary = predict(
            detector,
            sources,
            out,
            format,
            threshold,
            draw,
            for_scoring,
            as_labels=as_labels,
            classes=classes,
            track=track,
            lines=line,
            zones=zone,
            every=every,
            start=start,
            end=end,
            reconnect=reconnect,
        )
    except Interrupted as interrupted:
        notice("Stopped early, so the results are not complete.")
        _report(interrupted.summary, json)
        raise
    _report(summary, json)
    if summary.errors:
        raise UserError(
            f"{counted(len(summary.errors), 'file')} could not be read in full; see above."
        )


def _report(summary: "Summary", json: bool) -> None:
    done = {"image": summary.images, "frame": summary.frames}
    parts = " and ".join(counted(number, noun) for noun, number in done.items() if number)
    dropped = f" Dropped {counted(summary.dropped, 'frame')} to keep up." if summary.dropped else ""
    notice(f"Wrote the results for {parts} to {summary.out}.{dropped}")
    if json:
        print(dumps(summary.to_json()))
        return
    from mcg.eval.summary import Table, print_tables

    counts = summary.counts.values()
    found = [name for name in summary.totals if any(count[name] for count in counts)]
    rows = [[name, *(f"{count[name]:,}" for count in counts)] for name in found]
    rows.append(["total", *(f"{sum(count.values()):,}" for count in counts)])
    table = Table(
        "By class", "counts.csv has each image or frame.", ["class", *summary.counts], rows
    )
    print_tables(f"Counts in {parts}", [table])
