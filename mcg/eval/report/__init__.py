"""Self-contained HTML pages, each beside its metrics as JSON."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2
import numpy as np

from mcg.data.sample import Sample
from mcg.eval.report.charts import MOST_CHARTS, precision_recall_charts, training_chart
from mcg.eval.report.pictures import picture
from mcg.eval.score import Scores
from mcg.eval.summary import (
    Evaluation,
    Setting,
    class_ap_table,
    class_table,
    overall_table,
    percent,
)
from mcg.files import atomic_file

__all__ = ["Setting", "comparison_json", "write_comparison", "write_report"]

PAGE = "report.html"
SCORES = "scores.json"
PICTURES = 8
CONFUSION_CLASSES = 30  # the most that a page can show legibly; the JSON holds them all
CONFUSIONS = 5  # listed in words, from all classes

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__name__),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.filters["percent"] = percent
_templates.globals["most_charts"] = MOST_CHARTS


def write_report(
    folder: Path,
    scores: Scores,
    samples: Sequence[Sample],
    setting: Setting,
    curves: Mapping[str, Sequence[tuple[int, float]]] | None = None,
    about: Mapping[str, str] | None = None,
) -> Path:
    """Write `report.html` and `scores.json` into `folder`, and return the page's path.

    `samples` are those that were scored, in the same order; only the pictured ones are read.
    `curves` maps a name to the (step, value) points of a training run.
    `about` holds further facts for the top of the page, such as the model and the hardware.
    """
    evaluation = Evaluation(scores, setting, dict(about or {}))
    errors = scores.diagnosis.errors_by_image(scores.images)
    worst = [int(i) for i in np.argsort(-errors, kind="stable")[:PICTURES] if errors[i]]
    charts = (training_chart(name, points) for name, points in (curves or {}).items())
    page = _templates.get_template("evaluation.html").render(
        evaluation=evaluation,
        by_class=class_table(scores),
        training=[chart for chart in charts if chart],
        precision_recall=precision_recall_charts([scores]),
        confusion=_confusion(scores),
        pictures=[picture(samples, image, [evaluation]) for image in worst],
    )
    return _write(folder, page, evaluation.to_json())


def write_comparison(
    folder: Path, evaluations: Sequence[Evaluation], samples: Sequence[Sample]
) -> Path:
    """As `write_report`, for several detectors that were scored on the same samples."""
    errors = np.array([one.scores.diagnosis.errors_by_image(len(samples)) for one in evaluations])
    most_unlike = np.lexsort((-errors.sum(0), -np.ptp(errors, axis=0)))[:PICTURES]
    page = _templates.get_template("comparison.html").render(
        evaluations=evaluations,
        tables=[overall_table(evaluations), class_ap_table(evaluations)],
        precision_recall=precision_recall_charts([one.scores for one in evaluations]),
        pictures=[picture(samples, int(image), evaluations) for image in most_unlike],
    )
    return _write(folder, page, comparison_json(evaluations))


def comparison_json(evaluations: Sequence[Evaluation]) -> dict[str, Any]:
    return {"detectors": [one.to_json() for one in evaluations]}


def _confusion(scores: Scores) -> dict[str, Any]:
    """The busiest classes' counts, also as fractions of their rows, and the commonest mistakes."""
    seen, names = scores.diagnosis, [one.name for one in scores.per_class]
    shown = np.sort(np.argsort(-seen.counts[:, 1:].sum(1), kind="stable")[:CONFUSION_CLASSES])
    counts = seen.confusion_matrix(shown.tolist())
    in_rows = np.append(seen.counts[shown, 2], sum(counts[-1])).clip(min=1)
    mistakes = [
        (names[true], names[detected], count)
        for (true, detected), count in sorted(seen.confusions.items())
        if true != detected and len(names) not in (true, detected)
    ]
    return {
        "commonest": sorted(mistakes, key=lambda mistake: -mistake[2])[:CONFUSIONS],
        "names": [names[k] for k in shown],
        "left_out": len(names) - len(shown),
        "counts": counts,
        "fractions": (counts / in_rows[:, None]).round(2).tolist(),
    }


def _write(folder: Path, page: str, scores: dict[str, Any]) -> Path:
    with atomic_file(folder / PAGE) as html, atomic_file(folder / SCORES) as data:
        # A file name need not be valid Unicode.
        html.write_text(page, encoding="utf-8", errors="replace")
        data.write_text(json.dumps(scores, indent=2) + "\n", encoding="utf-8")
    return folder / PAGE
