"""A run's metrics, as JSON lines, in its loggers and on the terminal."""

import json
import math
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from operator import methodcaller
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskProgressColumn

from mcg.data.sample import Sample
from mcg.errors import UserError
from mcg.eval.score import Scores
from mcg.files import atomic_file
from mcg.runtime.console import console, notice
from mcg.train.loggers import Logger
from mcg.train.loggers.previews import previews

PLAIN_LINE_SECONDS = 30  # between lines, where there is no terminal to draw a bar on


def read_log(run: Path) -> list[dict[str, Any]]:
    path, records = run / "log.jsonl", []
    for line in path.read_text().splitlines() if path.exists() else []:
        with suppress(ValueError):  # a killed job may leave half a line
            records.append(json.loads(line))
    return records


def curves(run: Path, *names: str) -> dict[str, list[tuple[int, float]]]:
    points = defaultdict(list)
    for record in read_log(run):
        for name in names:
            if record.get(name) is not None:
                points[name].append((record["step"], record[name]))
    return points


def best_record(run: Path) -> dict[str, Any]:
    """The validation whose weights are `best`: the last of those with the highest AP."""
    validations = [record for record in read_log(run) if "AP" in record]
    return max(reversed(validations), key=lambda record: record["AP"] or 0, default={})


class Log:
    def __init__(
        self,
        run: Path,
        step: int,
        validated_step: int,
        loggers: Sequence[Logger] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        """Forgets later steps and scores, since they are about to be made again."""
        self.path = run / "log.jsonl"
        kept = [r for r in read_log(run) if r["step"] <= (validated_step if "AP" in r else step)]
        with atomic_file(self.path) as scratch:
            scratch.write_text("".join(json.dumps(record) + "\n" for record in kept))
        self.loggers: list[Logger] = []
        for logger in loggers:
            try:
                logger.start(run, settings or {}, step)
            except Exception as error:  # each tracker has errors of its own
                self._tell_loggers(methodcaller("close", True))
                raise UserError(f"{type(logger).__name__} could not start: {error}") from error
            self.loggers.append(logger)
        self.bar = Progress(
            BarColumn(20),
            TaskProgressColumn(),
            "{task.description}",
            console=console,
            transient=True,
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("starting", total=1)
        self.last_line = -math.inf

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        self.bar.stop()
        self._tell_loggers(methodcaller("close", failure is not None))

    def write(self, step: int, metrics: dict[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in metrics.items()}
        try:
            with self.path.open("a") as file:
                file.write(json.dumps({"step": step, **finite}) + "\n")
        except OSError as error:
            raise UserError(f"{self.path}: cannot be written ({error.strerror}).") from None
        numbers = {name: value for name, value in finite.items() if value is not None}
        self._tell_loggers(methodcaller("metrics", step, numbers))

    def validation(self, step: int, scores: Scores, samples: Sequence[Sample]) -> None:
        by_class = {
            f"AP/{name}": one.metrics["AP"] for name, one in scores.by_name.items() if one.objects
        }
        self.write(step, scores.metrics | scores.rates | by_class)
        if len(samples):
            self._tell_loggers(methodcaller("images", step, previews(samples, scores)))

    def _tell_loggers(self, call: Callable[[Logger], None]) -> None:
        """A tracker that goes down must not take the run with it."""
        for logger in list(self.loggers):
            try:
                call(logger)
            except Exception as error:
                self.loggers.remove(logger)
                notice(f"{type(logger).__name__} failed, and training goes on without it: {error}")

    def show(self, step: int, done: float, seconds_left: float, metrics: dict[str, float]) -> None:
        line = (
            f"step {step}  epoch {metrics['epoch']:.1f}  loss {metrics['loss']:.2f}  "
            f"{metrics['images_per_second']:.1f} images/s  "
            f"{timedelta(seconds=round(seconds_left))} left"
        )
        self.bar.update(self.task, completed=done, description=line)
        if not console.is_terminal and time.monotonic() - self.last_line > PLAIN_LINE_SECONDS:
            self.last_line = time.monotonic()
            notice(line)
