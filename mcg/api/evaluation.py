"""Scoring weights and results files. Only weights import torch."""

from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from mcg.allocator import keep_freed_memory
from mcg.api.scored_images import scored_images
from mcg.detections.class_map import ClassesLike
from mcg.errors import UserError
from mcg.eval.benchmark import Benchmark
from mcg.eval.classes import check_classes
from mcg.eval.score import Engine, Protocol
from mcg.eval.summary import Evaluation
from mcg.files import atomic_folder
from mcg.geometry.size import Size
from mcg.model.hub import locate
from mcg.runtime.console import printable, track

if TYPE_CHECKING:
    from mcg.infer.detector import Detector

T = TypeVar("T")


def evaluate(
    data: Path | str,
    weights: "Path | str | Detector | None" = None,
    *,
    results: Path | str | None = None,
    split: str = "val",
    protocol: Protocol = "coco",
    size: str | int | None = None,
    tile: int | None = None,
    nms_iou: float | None = None,
    threshold: float | None = None,
    out: Path | str | None = None,
    id_offset: int = 0,
    allow_missing: bool = False,
    classes: ClassesLike | None = None,
    bands: str | Sequence[int] | None = None,
    include_trained: bool = False,
    engine: Engine = "numpy",
    device: str | None = None,
) -> Evaluation:
    """Score a model, or any detector's results, against labelled images, as `mcg eval` does.

    Args:
        data: A folder or URL of shards, or a data set in any supported format.
        weights: A run folder, weights file, ONNX file or Hub name, or a loaded `Detector`.
        results: A folder of VisDrone or YOLO text files, or a COCO JSON file.
        split: The split to score.
        protocol: COCO's twelve metrics, or the seven of the VisDrone challenge's toolkit.
        size: The input size, N or HxW. Weights run at it; results are labelled with it.
        tile: Run weights on overlapping tiles of this side too; 0 for none.
        nms_iou: The IoU above which duplicates are dropped, in place of the weights'; 1 for none.
        threshold: The confidence for precision and recall. By default the weights' own, and for
            results the one of best F1.
        out: A new folder for report.html and scores.json.
        id_offset: Added to the results' class ids.
        allow_missing: Score an image that has no results file as one with no detections.
        classes: Keep, drop, merge or rename classes, in the data and in what is detected: car,van
            or van=car,* or a file. By default as in training.
        bands: Three bands of multi-band TIFFs, such as 4,3,2. By default those of training.
        include_trained: Also score images that a model trained on.
        engine: The implementation of the coco protocol.
        device: Where weights run, such as cpu or cuda:1. By default a GPU if there is one.
    """
    source = results if weights is None else weights
    if source is None or (weights is not None and results is not None):
        raise UserError("give either --weights or --results.")
    if results and (tile, nms_iou) != (None, None):
        raise UserError("--tile and --nms-iou go with --weights.")
    if isinstance(source, Path | str):
        path = _existing(source) if results else locate(source)
        if size and not results:
            Size.parse(size)  # a cheap mistake should not wait for torch
    elif (size, tile, device, nms_iou, bands) != (None,) * 5:
        raise UserError(
            "a Detector has its size, tile, NMS, bands and device. Give them to Detector.load."
        )

    with atomic_folder(Path(out).expanduser()) if out else nullcontext() as scratch:
        models = [] if results else [path if isinstance(source, Path | str) else source.card]
        bands = bands if isinstance(source, Path | str) else source.pixel_rule.bands
        scored = scored_images(data, split, models, classes, include_trained, bool(results), bands)
        benchmark = Benchmark(data, split, protocol, engine, threshold, scored)
        if not isinstance(source, Path | str):
            evaluation = evaluate_detector(benchmark, source, "the detector")
        elif results:
            label = str(size) if size else None
            evaluation = benchmark.of_results(path, str(source), label, id_offset, allow_missing)
        else:
            evaluation = evaluate_weights(
                benchmark, path, str(source), size, device, tile, nms_iou, bands
            )
        if scratch:
            from mcg.eval.report import write_report

            write_report(
                scratch,
                evaluation.scores,
                benchmark.split,
                evaluation.setting,
                about=evaluation.about,
            )
    return evaluation


def compare(
    data: Path | str,
    detectors: Sequence[Path | str],
    *,
    split: str = "val",
    protocol: Protocol = "coco",
    names: Sequence[str] = (),
    sizes: Sequence[str | int] = (),
    threshold: float | None = None,
    out: Path | str | None = None,
    id_offsets: Sequence[int] = (),
    allow_missing: bool = False,
    classes: ClassesLike | None = None,
    bands: str | Sequence[int] | None = None,
    include_trained: bool = False,
    device: str | None = None,
) -> list[Evaluation]:
    """Score several detectors on the same images, as `mcg compare` does.

    Args:
        data: A folder or URL of shards, or a data set in any supported format.
        detectors: Results files or folders, run folders, weights files or Hub names.
        split: The split to score.
        protocol: COCO's twelve metrics, or the seven of the VisDrone challenge's toolkit.
        names: What to call each detector instead of its path.
        sizes: The input size, as in `evaluate`: one for all, or one for each.
        threshold: The confidence for precision and recall, as in `evaluate`.
        out: A new folder for report.html and scores.json.
        id_offsets: Added to the results' class ids: one for all, or one for each.
        allow_missing: Score an image that has no results file as one with no detections.
        classes: Keep, drop, merge or rename classes, in the data and in what is detected: car,van
            or van=car,* or a file. By default as in training.
        bands: Three bands of multi-band TIFFs, such as 4,3,2. By default those of training.
        include_trained: Also score images that a model trained on.
        device: Where weights run, such as cpu or cuda:1. By default a GPU if there is one.
    """
    from mcg.eval.report import write_comparison

    count = len(detectors)
    if not count:
        raise UserError("name the results or weights to compare.")
    if names and len(names) != count:
        raise UserError(f"give --name once for each of the {count} detectors.")
    names = names or [str(detector) for detector in detectors]
    each_size = _for_each(count, "--size", [*map(str, sizes)] or [None])
    offsets = _for_each(count, "--id-offset", id_offsets or [0])
    paths = [locate(detector) for detector in detectors]

    with atomic_folder(Path(out).expanduser()) if out else nullcontext() as scratch:
        models = list(filter(_is_weights, paths))
        scored = scored_images(
            data, split, models, classes, include_trained, len(models) < count, bands
        )
        benchmark = Benchmark(data, split, protocol, threshold=threshold, scored=scored)
        evaluations = [
            evaluate_weights(benchmark, path, name, size, device, bands=bands)
            if _is_weights(path)
            else benchmark.of_results(path, name, size, offset, allow_missing)
            for path, name, size, offset in zip(paths, names, each_size, offsets, strict=True)
        ]
        if scratch:
            write_comparison(scratch, evaluations, benchmark.split)
    return evaluations


def evaluate_weights(
    benchmark: Benchmark,
    weights: Path,
    name: str,
    size: str | int | None,
    device: str | None,
    tile: int | None = None,
    nms_iou: float | None = None,
    bands: str | Sequence[int] | None = None,
) -> Evaluation:
    at = Size.parse(size) if size else None

    from mcg.infer.detector import Detector  # imports torch

    detector = Detector.load(weights, at, device, tile, nms_iou, bands)
    return evaluate_detector(benchmark, detector, name)


def evaluate_detector(benchmark: Benchmark, detector: "Detector", name: str) -> Evaluation:
    """Every model that `evaluate` and `compare` score comes through here."""
    from mcg.infer.duplicates import remapped  # imports torch
    from mcg.runtime.hardware import hardware

    keep_freed_memory()
    class_map = benchmark.class_map
    if class_map and class_map.pairs == detector.card.class_map:
        class_map = None  # its classes are the new ones already
    own = class_map.of(detector.classes).classes if class_map else detector.classes
    check_classes(name, own, benchmark.classes, benchmark.labels)
    found = track(detector.candidates(benchmark.split), "Detecting", len(benchmark.labels))
    found = (remapped(one, class_map, detector.nms_iou) for one in found)
    evaluation = benchmark.of_detections(list(found), name, detector.setting, detector.threshold)
    about = {"Model": detector.model_name, "Hardware": hardware(detector.device)}
    return replace(evaluation, about=evaluation.about | about)


def _existing(results: Path | str) -> Path:
    """Checked before the seconds that labels take to load."""
    if not (path := Path(results).expanduser()).exists():
        raise UserError(printable(f"{results}: no such file or folder."))
    return path


def _for_each(count: int, flag: str, values: Sequence[T]) -> list[T]:
    if len(values) not in (1, count):
        raise UserError(f"give {flag} once, or once for each of the {count} detectors.")
    return list(values) * (count // len(values))


def _is_weights(path: Path) -> bool:
    return path.suffix in (".safetensors", ".onnx") or any(path.rglob("*.safetensors"))
