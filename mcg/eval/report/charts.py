"""Line charts, laid out here and drawn as SVG by the page's template."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcg.eval.curves import RECALL_POINTS
from mcg.eval.score import Scores
from mcg.eval.summary import percent
from mcg.eval.tables import Floats

MOST_POINTS = 400  # about one for each pixel of a chart's width


@dataclass(frozen=True)
class Chart:
    """Positions are fractions of the plot's width and height, from its lower left corner."""

    title: str
    note: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[list[list[float]]]  # each a list of [x, y]


def precision_recall_charts(all_scores: Sequence[Scores]) -> list[Chart]:
    """A chart for each class that has objects, with a line for each detector."""
    ticks = [(value / 100, str(value)) for value in range(0, 101, 25)]
    return [
        Chart(
            one.name,
            "AP50 " + ", ".join(percent(s.per_class[k].metrics["AP50"]) for s in all_scores),
            ticks,
            ticks,
            [np.column_stack([RECALL_POINTS, s.precision50[k]]).tolist() for s in all_scores],
        )
        for k, one in enumerate(all_scores[0].per_class)
        if one.objects
    ]


def training_chart(name: str, points: Sequence[tuple[int, float]]) -> Chart | None:
    """None for a curve with no finite value."""
    curve = np.array(points, np.float64).reshape(-1, 2)
    curve = curve[np.isfinite(curve[:, 1])]
    if not len(curve):
        return None
    note = f"last {curve[-1, 1]:.4g}"
    if len(curve) > MOST_POINTS:
        curve = np.array([part.mean(0) for part in np.array_split(curve, MOST_POINTS)])
    x, x_ticks = _axis(curve[:, 0], least_step=1)
    y, y_ticks = _axis(curve[:, 1], least_step=0)
    return Chart(name, note, x_ticks, y_ticks, [np.column_stack([x, y]).tolist()])


def _axis(values: Floats, least_step: float) -> tuple[Floats, list[tuple[float, str]]]:
    """Positions of the values, and of up to six round ticks that enclose them."""
    low, high = values.min(), values.max()
    rough = max((high - low or abs(high) or 1) / 4, least_step)
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
    first = math.floor(low / step)
    steps = max(math.ceil(high / step) - first, 1)
    ticks = [(i / steps, _label((first + i) * step)) for i in range(steps + 1)]
    return (values / step - first) / steps, ticks


def _label(value: float) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 1000 else f"{value:g}"
