"""A run's figures, as JSON lines, in TensorBoard and on the terminal."""

import json
import math
import time
from collections import defaultdict
from contextlib import suppress
from datetime import timedelta
from pathlib import Path
from typing import Any, Self

from rich.progress import BarColumn, Progress, TaskProgressColumn

from mcg.errors import UserError
from mcg.files import atomic_file
from mcg.runtime.console import console, notice
from mcg.train.board import Board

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


class Log:
    def __init__(self, run: Path, step: int, validated_step: int) -> None:
        """Forgets later steps and scores, since they are about to be made again."""
        self.path = run / "log.jsonl"
        kept = [r for r in read_log(run) if r["step"] <= (validated_step if "AP" in r else step)]
        with atomic_file(self.path) as scratch:
            scratch.write_text("".join(json.dumps(record) + "\n" for record in kept))
        self.board = Board(run / "tensorboard", first_step=step + 1)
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

    def __exit__(self, *_: object) -> None:
        self.bar.stop()

    def write(self, step: int, figures: dict[str, float]) -> None:
        finite = {name: value if math.isfinite(value) else None for name, value in figures.items()}
        try:
            with self.path.open("a") as file:
                file.write(json.dumps({"step": step, **finite}) + "\n")
            self.board.write(step, figures)
        except OSError as error:
            raise UserError(f"{self.path}: cannot be written ({error.strerror}).") from None

    def show(self, step: int, share: float, seconds_left: float, figures: dict[str, float]) -> None:
        line = (
            f"step {step}  epoch {figures['epoch']:.1f}  loss {figures['loss']:.2f}  "
            f"{figures['images_per_second']:.1f} images/s  "
            f"{timedelta(seconds=round(seconds_left))} left"
        )
        self.bar.update(self.task, completed=share, description=line)
        if not console.is_terminal and time.monotonic() - self.last_line > PLAIN_LINE_SECONDS:
            self.last_line = time.monotonic()
            notice(line)
