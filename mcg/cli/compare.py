from collections.abc import Sequence
from contextlib import nullcontext
from json import dumps
from pathlib import Path
from typing import Literal, TypeVar

from tyro.conf import UseAppendAction

from mcg.cli.eval import check_paths, evaluate_weights, unseen_part
from mcg.errors import UserError
from mcg.files import atomic_folder
from mcg.runtime.console import notice

T = TypeVar("T")


def run(
    detectors: list[Path],
    /,
    data: str,
    split: str = "val",
    protocol: Literal["coco", "visdrone"] = "coco",
    name: UseAppendAction[tuple[str, ...]] = (),
    size: UseAppendAction[tuple[str, ...]] = (),
    out: Path | None = None,
    json: bool = False,
    id_offset: UseAppendAction[tuple[int, ...]] = (),
    allow_missing: bool = False,
    device: str | None = None,
) -> None:
    """Put several detectors in one table, and with --out their pictures side by side.

    Args:
        detectors: Results (a folder of text files, or a COCO JSON file), run folders or weights.
        data: A folder or URL of shards, or a data set in VisDrone, COCO, YOLO or Pascal VOC format.
        split: The split to score.
        protocol: COCO's twelve numbers, or the seven of the VisDrone challenge's toolkit.
        name: What to call a detector instead of its path. Give it once for each.
        size: The input size, N or HxW, as in `mcg eval`. Give it once, or once for each detector.
        out: A new folder for report.html and scores.json.
        json: Print the scores as one JSON object.
        id_offset: Added to the results' class ids. Give it once, or once for each detector.
        allow_missing: Score an image that has no results file as one with no detections.
        device: Where weights run, such as cpu or cuda:1. By default a GPU if there is one.
    """
    from mcg.eval.benchmark import Benchmark
    from mcg.eval.report import comparison_json, write_comparison
    from mcg.eval.summary import class_ap_table, overall_table, print_tables

    if not detectors:
        raise UserError("name the results or weights to compare.")
    if name and len(name) != len(detectors):
        raise UserError(f"give --name once for each of the {len(detectors)} detectors.")
    names = name or [str(path) for path in detectors]
    sizes = _for_each(detectors, "--size", size or [None])
    offsets = _for_each(detectors, "--id-offset", id_offset or [0])
    check_paths(detectors)
    data = unseen_part(data, split, list(filter(_is_weights, detectors)))

    with atomic_folder(out) if out else nullcontext() as scratch:
        benchmark = Benchmark(data, split, protocol)
        evaluations = [
            evaluate_weights(benchmark, path, called, at, device)
            if _is_weights(path)
            else benchmark.of_results(path, called, at, offset, allow_missing)
            for path, called, at, offset in zip(detectors, names, sizes, offsets, strict=True)
        ]
        if scratch:
            page = write_comparison(scratch, evaluations, benchmark.split)
    if json:
        print(dumps(comparison_json(evaluations)))
    else:
        tables = [overall_table(evaluations), class_ap_table(evaluations)]
        print_tables(evaluations[0].ground, tables)
    if out:
        notice(f"Report: {out / page.name}")


def _for_each(detectors: list[Path], flag: str, values: Sequence[T]) -> list[T]:
    if len(values) not in (1, len(detectors)):
        raise UserError(f"give {flag} once, or once for each of the {len(detectors)} detectors.")
    return list(values) * (len(detectors) // len(values))


def _is_weights(path: Path) -> bool:
    return path.suffix in (".safetensors", ".onnx") or any(path.rglob("*.safetensors"))
