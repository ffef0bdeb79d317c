"""From nothing to a trained, scored MCG-RTDETR and a challenge submission."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from job import Job, main
from paper import beside_the_paper

from mcg import Detector
from mcg.data.dataset import Split, open_dataset
from mcg.eval.benchmark import Benchmark
from mcg.eval.report import write_report
from mcg.eval.results import write_results
from mcg.eval.score import Protocol
from mcg.eval.summary import metrics_table, print_tables
from mcg.files import atomic_file
from mcg.model.config import ABLATIONS
from mcg.runtime.console import notice, track

PROTOCOLS: tuple[Protocol, ...] = ("visdrone", "coco")


def reproduce(job: Job) -> None:
    """Download VisDrone, train the paper's final model, score it and write a submission."""
    if not job.train(["mcg"]):
        return
    detector = Detector.load(job.out / "mcg", device=job.runtime.device)
    dataset = open_dataset(job.shards)
    found = list(track(detector.candidates(dataset.split("val")), "Detecting"))
    for protocol in PROTOCOLS:
        benchmark = Benchmark(job.shards, "val", protocol)
        evaluation = benchmark.of_detections(found, "mcg", detector.setting)
        write_report(job.out / protocol, evaluation.scores, benchmark.split, evaluation.setting)
        tables = [metrics_table(evaluation.scores)]
        if protocol == "coco":
            tables.append(beside_the_paper("Beside the paper", {ABLATIONS[-1]: evaluation.scores}))
        print_tables(evaluation.caption, tables)

    split = dataset.split("test-dev" if "test-dev" in dataset.splits else "val")
    write_submission(job.out / f"submission-{split.name}.zip", detector, split)


def write_submission(path: Path, detector: Detector, split: Split) -> None:
    """One text file for each image, at the top of a zip."""
    found = track(detector.candidates(split), "Detecting", len(split))
    items = ((s.name, (s.width, s.height), one) for s, one in zip(split, found, strict=True))
    with TemporaryDirectory() as scratch, atomic_file(path) as archive:
        write_results(Path(scratch, "results"), "visdrone", items)
        shutil.move(shutil.make_archive(f"{scratch}/all", "zip", f"{scratch}/results"), archive)
    notice(f"Submission: {path}")


if __name__ == "__main__":
    main(reproduce)
