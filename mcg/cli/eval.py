from json import dumps
from pathlib import Path
from typing import Literal

from mcg.runtime.console import notice


def run(
    data: str,
    weights: Path | None = None,
    results: Path | None = None,
    split: str = "val",
    protocol: Literal["coco", "visdrone"] = "coco",
    size: str | None = None,
    tile: int | None = None,
    nms_iou: float | None = None,
    threshold: float | None = None,
    out: Path | None = None,
    json: bool = False,
    id_offset: int = 0,
    allow_missing: bool = False,
    classes: str | None = None,
    bands: str | None = None,
    include_trained: bool = False,
    engine: Literal["numpy", "pycocotools"] = "numpy",
    device: str | None = None,
) -> None:
    """Score a model, or any detector's results, against labelled images.

    Args:
        data: A folder or URL of shards, or a data set in VisDrone, COCO, YOLO or Pascal VOC format.
        weights: A run folder, weights file, ONNX file or Hub name, to run on the images.
        results: A folder of VisDrone or YOLO text files, or a COCO JSON file.
        split: The split to score.
        protocol: COCO's twelve metrics, or the seven of the VisDrone challenge's toolkit.
        size: The input size, N or HxW. Weights run at it instead of their own; results are
            labelled with it.
        tile: Run weights on overlapping tiles of this side too, as in `mcg predict`; 0 for none.
        nms_iou: The IoU above which duplicates are dropped, in place of the weights'; 1 for none.
        threshold: The confidence for precision and recall. By default the weights' own, and for
            results the one of best F1.
        out: A new folder for report.html and scores.json.
        json: Print the scores as one JSON object.
        id_offset: Added to the results' class ids: 1 if they count from 0 and the data from 1.
        allow_missing: Score an image that has no results file as one with no detections.
        classes: Keep, drop, merge or rename classes, in the data and in what is detected: car,van
            or van=car,* or a file. By default as in training.
        bands: Three bands of multi-band TIFFs, such as 4,3,2. By default those of training.
        include_trained: Also score images that a model trained on.
        engine: The implementation of the coco protocol. Both agree; pycocotools is slower.
        device: Where weights run, such as cpu or cuda:1. By default a GPU if there is one.
    """
    from mcg.api.evaluation import evaluate

    evaluation = evaluate(
        data,
        weights,
        results=results,
        split=split,
        protocol=protocol,
        size=size,
        tile=tile,
        nms_iou=nms_iou,
        threshold=threshold,
        out=out,
        id_offset=id_offset,
        allow_missing=allow_missing,
        classes=classes,
        bands=bands,
        include_trained=include_trained,
        engine=engine,
        device=device,
    )
    print(dumps(evaluation.to_json()) if json else evaluation)
    if out:
        notice(f"Report: {out / 'report.html'}")
