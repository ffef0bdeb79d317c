"""The paper's Tables 1 to 3 (Remote Sensing 16(17), 3169, 2024), and ours beside them.

Its RT-DETR rows appear to score pedestrians alone; docs/paper.md gives the evidence.
"""

import math
from collections.abc import Sequence

from mcg.eval.score import Scores
from mcg.eval.summary import Table, percent

PRECISIONS = ("AP", "AP50", "AP75", "APs", "APm", "APl")
RECALLS = ("AR1", "AR10", "AR100", "ARs", "ARm", "ARl")

# PRECISIONS, then RECALLS.
SCORES: dict[str, tuple[float, ...]] = {
    "r18": (25.0, 52.4, 20.2, 21.7, 46.1, 66.7, 3.5, 19.4, 34.4, 31.5, 54.5, 72.6),
    "dualconv": (24.8, 52.4, 19.7, 21.8, 44.8, 69.5, 3.4, 19.2, 34.4, 31.6, 53.5, 77.8),
    "dualconv-cgd": (24.6, 51.5, 19.8, 21.2, 46.0, 70.6, 3.5, 19.3, 33.9, 31.0, 54.4, 78.3),
    "dualconv-p2": (27.7, 55.1, 23.9, 24.5, 47.9, 64.5, 3.7, 20.7, 37.9, 35.2, 56.3, 72.6),
    "dualconv-cgd-p2": (28.1, 55.7, 24.4, 24.9, 48.7, 69.5, 3.6, 20.9, 38.2, 35.5, 56.9, 77.4),
    "dualconv-cgd-p3": (28.9, 57.1, 25.3, 25.7, 49.3, 69.0, 3.7, 21.4, 38.8, 36.0, 57.7, 75.7),
    "dualconv-deconv-cgd-p2": (
        28.0,
        55.5,
        24.4,
        24.7,
        48.0,
        66.2,
        3.6,
        20.8,
        38.2,
        35.7,
        55.8,
        73.5,
    ),
    "dualconv-deconv-cgd-p2-cgam": (
        28.8,
        57.1,
        25.0,
        25.3,
        50.4,
        68.3,
        3.6,
        21.1,
        39.1,
        36.3,
        58.8,
        73.9,
    ),
    "dualconv-deconv-cgd-p3": (
        29.1,
        57.5,
        25.4,
        25.8,
        49.8,
        70.3,
        3.7,
        21.5,
        38.6,
        35.8,
        58.0,
        77.0,
    ),
    "dualconv-deconv-cgd-p3-cgam": (
        29.7,
        58.2,
        26.3,
        26.2,
        51.0,
        73.5,
        3.7,
        21.7,
        39.2,
        36.3,
        59.4,
        80.4,
    ),
    "r50": (25.6, 54.6, 19.7, 22.6, 45.5, 67.0),
}
GFLOPS = dict(
    zip(SCORES, (57.0, 47.3, 52.1, 68.6, 75.1, 90.8, 73.9, 74.0, 89.6, 89.7, 129.6), strict=True)
)
MILLION_PARAMS = dict(
    zip(
        SCORES,
        (19.88, 15.88, 18.33, 14.60, 17.20, 19.55, 20.46, 20.29, 22.81, 22.64, 41.97),
        strict=True,
    )
)
FPS = {"r18": 125.3, "r50": 75.3, "dualconv-deconv-cgd-p3-cgam": 84.1}  # on an RTX 4080


def beside_the_paper(
    title: str,
    scores: dict[str, Scores],
    metrics: Sequence[str] = PRECISIONS,
    extra: dict[str, dict[str, tuple[str, str]]] | None = None,
) -> Table:
    """Three rows for each model. `extra[column][model]` is our figure and the paper's."""
    rows, extra = [], extra or {}
    for model, ours in scores.items():
        pedestrians = next((c.metrics for c in ours.per_class if c.name == "pedestrian"), {})
        theirs = dict(zip(PRECISIONS + RECALLS, SCORES[model], strict=False))
        our_extra, their_extra = ([column[model][i] for column in extra.values()] for i in (0, 1))
        for label, figures, rest in (
            (f"{model}: all classes", ours.metrics, our_extra),
            ("  pedestrian", pedestrians, [""] * len(extra)),
            ("  the paper", theirs, their_extra),
        ):
            rows.append([label, *(percent(figures.get(m, math.nan)) for m in metrics), *rest])
    return Table(title, "Scores are in percent.", ["model", *metrics, *extra], rows)
