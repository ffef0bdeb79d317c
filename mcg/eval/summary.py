"""Scores together with what was scored, and their tables for the terminal and the page."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from io import StringIO
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from mcg.eval.score import Scores


@dataclass(frozen=True)
class Setting:
    """What a score must state besides its protocol, to be comparable with another."""

    detector: str  # the weights or results
    data: str
    split: str
    size: str | None = None  # the detector's input size; results files do not state it
    trained_on_scored: int = 0  # images among those scored that a detector trained on
    trained_on_skipped: int = 0  # images of the split that were skipped for that reason


@dataclass(frozen=True)
class Evaluation:
    """One detector's scores, with what they were measured on. It prints as tables."""

    scores: Scores
    setting: Setting
    about: dict[str, str] = field(default_factory=dict)  # the model, hardware and so on

    @property
    def metrics(self) -> dict[str, float]:
        """In percent: the protocol's, then precision, recall and F1 at the threshold."""
        return self.scores.metrics | self.scores.rates

    def __repr__(self) -> str:
        tables = [metrics_table(self.scores), class_table(self.scores)]
        return tables_text(f"{self.setting.detector}: {self.caption}", tables)

    @property
    def ground(self) -> str:
        """The part of the caption that compared detectors share."""
        scored, skipped = self.setting.trained_on_scored, self.setting.trained_on_skipped
        trained = f"; {scored:,} of the images were trained on" if scored else ""
        trained = f"; skipping {skipped:,} images that were trained on" if skipped else trained
        return (
            f"{self.scores.protocol} protocol, split {self.setting.split} of {self.setting.data} "
            f"({self.scores.images:,} images, {self.scores.objects:,} objects{trained})"
        )

    @property
    def size(self) -> str:
        return self.setting.size or "not stated"

    @property
    def caption(self) -> str:
        return f"{self.ground}, input size {self.size}"

    def to_json(self) -> dict[str, Any]:
        about = {"about": self.about} if self.about else {}
        setting = {key: value for key, value in asdict(self.setting).items() if value != 0}
        return setting | about | self.scores.to_json()


@dataclass(frozen=True)
class Table:
    """Rows of text, for the terminal or the page."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]


def percent(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.1f}"


def metrics_table(scores: Scores) -> Table:
    row = [percent(value) for value in scores.metrics.values()]
    return Table("All classes", "In percent.", list(scores.metrics), [row])


def overall_table(evaluations: Sequence[Evaluation]) -> Table:
    header = ["detector", "input size", *evaluations[0].scores.metrics]
    rows = [
        [one.setting.detector, one.size, *map(percent, one.scores.metrics.values())]
        for one in evaluations
    ]
    return Table("All classes", "In percent.", header, rows)


def class_table(scores: Scores) -> Table:
    columns = ["AP", "AP50", "AP75", "AR100", "precision", "recall", "F1"]
    rows = [(one.name, one.objects, one.metrics) for one in scores.per_class]
    rows.append(("all", scores.objects, scores.metrics | scores.rates))
    tuned = " (best F1 on these images)" if scores.diagnosis.tuned else ""
    return Table(
        "By class",
        f"Precision, recall and F1 are at IoU 0.5 and confidence {scores.threshold:.3g}{tuned}.",
        ["class", "objects", *columns],
        [[name, f"{n:,}", *(percent(values[c]) for c in columns)] for name, n, values in rows],
    )


def class_ap_table(evaluations: Sequence[Evaluation]) -> Table:
    rows = [
        [same[0].name, f"{same[0].objects:,}", *(percent(one.metrics["AP"]) for one in same)]
        for same in zip(*(one.scores.per_class for one in evaluations), strict=True)
    ]
    detectors = [one.setting.detector for one in evaluations]
    return Table("By class", "AP in percent.", ["class", "objects", *detectors], rows)


def print_tables(caption: str, tables: Sequence[Table]) -> None:
    print(tables_text(caption, tables))


def tables_text(caption: str, tables: Sequence[Table]) -> str:
    # Markup is off because cells hold users' names. No width, so that no number is cut short.
    text = StringIO()
    console = Console(
        file=text,
        force_jupyter=False,
        color_system=None,
        markup=False,
        emoji=False,
        highlight=False,
        width=10_000,
    )
    console.print(_printable(caption))
    for table in tables:
        shown = RichTable(
            box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0)
        )
        for i, name in enumerate(table.header):
            shown.add_column(_printable(name), justify="right" if i else "left")
        for row in table.rows:
            shown.add_row(*map(_printable, row))
        console.print(f"\n{table.title}. {table.note}", shown)
    return text.getvalue().rstrip("\n")


def _printable(text: str) -> str:
    """Spell out control characters, which a terminal would obey."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
