"""Puts a record of the GPU check in the docs: `python -m tests.gpu.table [RECORD]`."""

import json
import re
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECORD = ROOT / "docs/gpu.json"
PEER_OF_MODEL = "the plain model under torch.compile, in a CUDA graph"
# By the start of a benchmark's name: the work, and the peer if its own name says too little.
HEADLINES = {
    "test_inference[cuda-1-640-": ("Inference at 640, batch 1", PEER_OF_MODEL),
    "test_inference[cuda-32-640-": ("Inference at 640, batch 32", PEER_OF_MODEL),
    "test_training_step[cuda-16-640-t": ("Training step, batch 16", "transformers' RT-DETR-r18"),
}
OPS = {
    **{
        f"test_deform_conv[cuda-{batch}-512-{side}-channels-last-{work}": (
            f"DCNv2, {batch}×512×{side}×{side}, {work}",
            None,
        )
        for batch, side in ((16, 20), (16, 40), (1, 20))
        for work in ("forward", "with backward")
    },
    "test_context_guided[cuda-16-forward": ("Context-guided block, inference", None),
    "test_context_guided[cuda-16-with": ("Context-guided block, training", None),
    "test_deformable_attention[cuda": ("Deformable attention, with backward", None),
}


def starting(record, start):
    return [(name, one) for name, one in record["benchmarks"].items() if name.startswith(start)]


def races(record, labels):
    yield "| Work | Ours, ms | Peer, ms | Ratio | Floor | Peer |\n|---|---|---|---|---|---|"
    for start, (work, peer_name) in labels.items():
        for _, one in starting(record, start):
            peer, seconds = min(one["peers"].items(), key=lambda pair: pair[1])
            times = f"{1e3 * one['ours']:.3g} | {1e3 * seconds:.3g}"
            ratios = f"{seconds / one['ours']:.2f}× | {one['floor']}×"
            yield f"| {work} | {times} | {ratios} | {peer_name or peer} |"


def training(record):
    found = starting(record, "test_images_per_second_and_memory")
    speeds = [
        f"{one['images_per_second']:.0f} images/s at batch {re.findall('[0-9]+', name)[0]} "
        f"({one['gibibytes']:.2f} GiB)"
        for name, one in found
    ]
    return (
        f"Training at 640 from {found[0][1]['source']} makes {' and '.join(speeds)}."
        if found
        else ""
    )


def origin(record):
    return (
        f"These figures are from commit {record['commit']}, on one {record['hardware']} "
        f"with {record['software']}."
    )


def jobs(record):
    yield "| Job | Result | Tests |\n|---|---|---|"
    for name, job in record["jobs"].items():
        tests = ", ".join(f"{count} {outcome}" for outcome, count in job["tests"].items())
        if job["tests"].keys() - {"skipped"}:
            yield f"| {name} | {job['status']} | {tests} |"


def pages(record):
    """Each page's text with the record in it."""
    speeds = training(record)
    headlines = "\n".join(races(record, HEADLINES)), f"{speeds}\n{origin(record)}"
    table = (
        origin(record),
        "\n".join(races(record, HEADLINES | OPS)),
        speeds,
        "\n".join(jobs(record)),
    )
    for page, mark, parts in (
        ("README.md", "gpu-headlines", headlines),
        ("docs/performance.md", "gpu-table", table),
    ):
        before, rest = (ROOT / page).read_text().split(f"<!-- {mark} -->\n")
        after = rest.split(f"<!-- /{mark} -->\n")[1]
        inside = "\n\n".join([f"<!-- {mark} -->", *parts, f"<!-- /{mark} -->"])
        yield ROOT / page, f"{before}{inside}\n{after}"


if __name__ == "__main__":
    text = Path(sys.argv[1] if sys.argv[1:] else RECORD).read_text()
    for path, content in [*pages(json.loads(text)), (RECORD, text)]:
        path.write_text(content)
