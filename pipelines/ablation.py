"""The paper's Tables 1 to 3, from one command."""

import json
import time
from statistics import median

import torch
from job import Job, main
from paper import FPS, GFLOPS, MILLION_PARAMS, PRECISIONS, RECALLS, beside_the_paper

from mcg import Detector
from mcg.eval.benchmark import Benchmark
from mcg.eval.summary import print_tables
from mcg.files import atomic_file
from mcg.model.config import ABLATIONS
from mcg.model.counts import count
from mcg.model.weights import Weights

MODELS = [*ABLATIONS, "r50"]


def ablation(job: Job) -> None:
    """Train the ten ablation variants and r50, and print Tables 1 to 3 beside the paper's."""
    if not job.train(MODELS):
        return
    benchmark, scores, gflops, params, fps, records = Benchmark(job.shards), {}, {}, {}, {}, {}
    for model in MODELS:
        weights = Weights.load(job.out / model)
        detector = Detector(weights, device=job.runtime.device)
        found = list(detector.candidates(benchmark.split))
        evaluation = benchmark.of_detections(found, model, detector.setting)
        counts, speed = count(weights.model.config, weights.size), frames_per_second(detector)
        scores[model] = evaluation.scores
        gflops[model] = f"{counts.paper_gflops:.1f}", str(GFLOPS[model])
        params[model] = f"{counts.paper_params / 1e6:.2f}", f"{MILLION_PARAMS[model]:.2f}"
        fps[model] = f"{speed:.1f}", str(FPS.get(model, "-"))
        records[model] = evaluation.to_json() | vars(counts) | {"fps": speed}

    variants, peers = ({model: scores[model] for model in models} for models in (ABLATIONS, FPS))
    costs = {"GFLOPs": gflops, "params, M": params, "FPS": fps}
    tables = [
        beside_the_paper("Table 1", variants, PRECISIONS, {"GFLOPs": gflops, "FPS": fps}),
        beside_the_paper("Table 2", variants, RECALLS, {"params, M": params}),
        beside_the_paper("Table 3", peers, PRECISIONS, costs),
    ]
    hardware = f"FPS is at batch 1: ours on {detector.device}, the paper's on an RTX 4080"
    print_tables(f"{evaluation.caption}. {hardware}.", tables)
    with atomic_file(job.out / "tables.json") as scratch:
        scratch.write_text(json.dumps(records, indent=1))


def frames_per_second(detector: Detector) -> float:
    """From pixels on the device to boxes on the host, for up to a second."""
    shape = 3, detector.size.height, detector.size.width
    image = torch.randint(256, shape, dtype=torch.uint8, device=detector.device)
    detector(image)
    times: list[float] = []
    while len(times) < 3 or (len(times) < 50 and sum(times) < 1):
        start = time.perf_counter()
        detector(image)
        times.append(time.perf_counter() - start)
    return 1 / median(times)


if __name__ == "__main__":
    main(ablation)
