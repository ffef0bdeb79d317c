from contextlib import nullcontext
from json import dumps
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from mcg.allocator import keep_freed_memory
from mcg.errors import UserError
from mcg.files import atomic_folder
from mcg.runtime.console import notice, track

if TYPE_CHECKING:
    from mcg.eval.benchmark import Benchmark
    from mcg.eval.summary import Evaluation


def run(
    data: str,
    weights: Path | None = None,
    results: Path | None = None,
    split: str = "val",
    protocol: Literal["coco", "visdrone"] = "coco",
    size: str | None = None,
    tile: int | None = None,
    out: Path | None = None,
    json: bool = False,
    id_offset: int = 0,
    allow_missing: bool = False,
    engine: Literal["numpy", "pycocotools"] = "numpy",
    device: str | None = None,
) -> None:
    """Score a model, or any detector's results, against labelled images.

    Args:
        data: A folder or URL of shards, or a data set in VisDrone, COCO, YOLO or Pascal VOC format.
        weights: A run folder, weights file or ONNX file to run on the images.
        results: A folder of VisDrone or YOLO text files, or a COCO JSON file.
        split: The split to score.
        protocol: COCO's twelve numbers, or the seven of the VisDrone challenge's toolkit.
        size: The input size, N or HxW. Weights run at it instead of their own; results are
            labelled with it.
        tile: Run weights on overlapping tiles of this side too, as in `mcg predict`; 0 for none.
        out: A new folder for report.html and scores.json.
        json: Print the scores as one JSON object.
        id_offset: Added to the results' class ids: 1 if they count from 0 and the data from 1.
        allow_missing: Score an image that has no results file as one with no detections.
        engine: What computes the coco protocol. Both give the same numbers; pycocotools is slow.
        device: Where weights run, such as cpu or cuda:1. By default a GPU if there is one.
    """
    from mcg.eval.benchmark import Benchmark
    from mcg.eval.summary import class_table, metrics_table, print_tables

    if (weights is None) == (results is None):
        raise UserError("give either --weights or --results.")
    if results and tile is not None:
        raise UserError("--tile goes with --weights.")
    check_paths([path for path in (weights, results) if path])
    data = unseen_part(data, split, [weights] if weights else [])
    with atomic_folder(out) if out else nullcontext() as scratch:
        benchmark = Benchmark(data, split, protocol, engine)
        if weights:
            evaluation = evaluate_weights(benchmark, weights, str(weights), size, device, tile)
        else:
            assert results
            evaluation = benchmark.of_results(results, str(results), size, id_offset, allow_missing)
        if scratch:
            from mcg.eval.report import write_report

            page = write_report(scratch, evaluation.scores, benchmark.split, evaluation.setting)
    if json:
        print(dumps(evaluation.to_json()))
    else:
        tables = [metrics_table(evaluation.scores), class_table(evaluation.scores)]
        print_tables(f"{evaluation.setting.detector}: {evaluation.caption}", tables)
    if out:
        notice(f"Report: {out / page.name}")


def check_paths(paths: list[Path]) -> None:
    """Before the seconds that labels and torch take to load, or the minutes of inference."""
    for path in paths:
        if not path.expanduser().exists():
            raise UserError(f"{path}: no such file or folder.")


def unseen_part(data: str, split: str, weights: list[Path]) -> str:
    """`data`, unless it has no val and one of the runs trained on it: then what that held out."""
    from mcg.data.dataset import open_dataset
    from mcg.data.formats.layout import split_name

    if split_name(split) != "val" or not weights or "val" in (dataset := open_dataset(data)).splits:
        return data

    from mcg.train.run_folder import RunFolder

    paths = [path.expanduser().resolve() for path in weights]
    runs = [path if path.is_dir() else path.parent for path in paths]
    held = [shards for run in runs if (shards := RunFolder(run).held_out_from(dataset))]
    if not held:
        return data
    parts = (tuple(sample.name for sample in open_dataset(shards).split("val")) for shards in held)
    if len(held) > 1 and len(set(parts)) > 1:
        raise UserError(f"{data}: these runs held out different images. Score each by itself.")
    notice(f"{data} has no validation split: scoring the images that training held out.")
    return str(held[0])


def evaluate_weights(
    benchmark: "Benchmark",
    weights: Path,
    name: str,
    size: str | None,
    device: str | None,
    tile: int | None = None,
) -> "Evaluation":
    from mcg.eval.classes import check_classes
    from mcg.geometry.size import Size

    at = Size.parse(size) if size else None

    from mcg.infer.detector import Detector  # imports torch

    keep_freed_memory()
    detector = Detector.load(weights, at, device, tile)
    check_classes(str(weights), detector.classes, benchmark.classes, benchmark.labels)
    found = track(detector.candidates(benchmark.split), "Detecting", len(benchmark.labels))
    return benchmark.of_detections(list(found), name, detector.setting)
