from json import dumps
from pathlib import Path
from typing import Literal

from tyro.conf import UseAppendAction

from mcg.runtime.console import notice


def run(
    detectors: list[Path],
    /,
    data: str,
    split: str = "val",
    protocol: Literal["coco", "visdrone"] = "coco",
    name: UseAppendAction[tuple[str, ...]] = (),
    size: UseAppendAction[tuple[str, ...]] = (),
    threshold: float | None = None,
    out: Path | None = None,
    json: bool = False,
    id_offset: UseAppendAction[tuple[int, ...]] = (),
    allow_missing: bool = False,
    classes: str | None = None,
    bands: str | None = None,
    include_trained: bool = False,
    device: str | None = None,
) -> None:
    """Put several detectors in one table, and with --out their pictures side by side.

    Args:
        detectors: Results (a folder of text files, or a COCO JSON file), run folders or weights.
        data: A folder or URL of shards, or a data set in VisDrone, COCO, YOLO or Pascal VOC format.
        split: The split to score.
        protocol: COCO's twelve metrics, or the seven of the VisDrone challenge's toolkit.
        name: What to call a detector instead of its path. Give it once for each.
        size: The input size, N or HxW, as in `mcg eval`. Give it once, or once for each detector.
        threshold: The confidence for precision and recall, as in `mcg eval`.
        out: A new folder for report.html and scores.json.
        json: Print the scores as one JSON object.
        id_offset: Added to the results' class ids. Give it once, or once for each detector.
        allow_missing: Score an image that has no results file as one with no detections.
        classes: Keep, drop, merge or rename classes, in the data and in what is detected: car,van
            or van=car,* or a file. By default as in training.
        bands: Three bands of multi-band TIFFs, such as 4,3,2. By default those of training.
        include_trained: Also score images that a model trained on.
        device: Where weights run, such as cpu or cuda:1. By default a GPU if there is one.
    """
    from mcg.api.evaluation import compare
    from mcg.eval.report import comparison_json
    from mcg.eval.summary import class_ap_table, overall_table, print_tables

    evaluations = compare(
        data,
        detectors,
        split=split,
        protocol=protocol,
        names=name,
        sizes=size,
        threshold=threshold,
        out=out,
        id_offsets=id_offset,
        allow_missing=allow_missing,
        classes=classes,
        bands=bands,
        include_trained=include_trained,
        device=device,
    )
    if json:
        print(dumps(comparison_json(evaluations)))
    else:
        tables = [overall_table(evaluations), class_ap_table(evaluations)]
        print_tables(evaluations[0].ground, tables)
    if out:
        notice(f"Report: {out / 'report.html'}")
