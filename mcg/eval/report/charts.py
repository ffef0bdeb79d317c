"""Line charts, laid out here and drawn as SVG by the page's template."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from mcg.eval.curves import RECALL_POINTS
from mcg.eval.score import Scores
from mcg.eval.summary import percent
from mcg.eval.tables import Floats

MOST_POINTS = 400  # about one for each pixel of a chart's width
MOST_CHARTS = 100


@dataclass(frozen=True)
class Chart:
    """Positions are fractions of the plot's width and height, from its lower left corner."""

    title: str
    note: str
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    lines: list[list[list[float]]]  # each a list of [x, y]


def precision_recall_charts(all_scores: Sequence[Scores]) -> list[Chart]:
    """A chart for each of the commonest classes, with a line for each detector."""
    classes = all_scores[0].per_class
    commonest = set(np.argsort([-one.objects for one in classes], kind="stable")[:MOST_CHARTS])
    ticks = [(value / 100, str(value)) for value in range(0, 101, 25)]
    return [
        Chart(
            one.name,
            "AP50 " + ", ".join(percent(s.per_class[k].metrics["AP50"]) for s in all_scores),
            ticks,
            ticks,
            [np.column_stack([RECALL_POINTS, s.precision50[k]]).tolist() for s in all_scores],
        )
        for k, one in enumerate(classes)
        if one.objects and k in commonest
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
    x, x_ticks = _axis(curve[:, 0], integer=True)
    y, y_ticks = _axis(curve[:, 1], integer=False)
    return Chart(name, note, x_ticks, y_ticks, [np.column_stack([x, y]).tolist()])


def _axis(values: Floats, integer: bool) -> tuple[Floats, list[tuple[float, str]]]:
    """Positions of the values, and of round ticks that enclose them."""
    from matplotlib.ticker import MaxNLocator  # slow to import, and only training needs it

    low, high = values.min(), values.max()
    locator = MaxNLocator(4, steps=[1, 2, 5, 10], integer=integer)
    ticks = np.asarray(locator.tick_values(low, high if high > low else low + (abs(low) or 1)))
    first, span = ticks[0], np.ptp(ticks)
    return (values - first) / span, [((tick - first) / span, _label(tick)) for tick in ticks]


def _label(value: float) -> str:
    return f"{value / 1000:g}k" if abs(value) >= 1000 else f"{value:g}"
