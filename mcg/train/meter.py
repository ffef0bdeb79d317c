"""Turns the steps' metrics into log lines: the one place where they are read from the device."""

import time
from dataclasses import dataclass

import torch
from torch import Tensor

from mcg.errors import UserError
from mcg.loss.criterion import Criterion
from mcg.train.checkpoints import Progress
from mcg.train.distributed.world import World
from mcg.train.log import Log
from mcg.train.recipe import Recipe

MOST_SKIPPED = 20  # steps in a row whose gradient is not finite


@dataclass
class Meter:
    recipe: Recipe
    images: int
    world: World
    progress: Progress
    log: Log | None  # the leader's

    def __post_init__(self) -> None:
        self._terms = Criterion(self.recipe.loss).names
        self._rows: list[Tensor] = []
        self._flushed_at, self._skipped = time.monotonic(), 0

    def add(self, metrics: Tensor) -> None:
        self._rows.append(metrics)

    def flush(self) -> None:
        if not self._rows:
            return
        rows = (self.world.reduce(torch.stack(self._rows)) / self.world.size).cpu()
        self._rows.clear()
        finite = rows[:, -1].isfinite()
        for taken in finite.tolist():
            self._skipped = 0 if taken else self._skipped + 1
        if self._skipped >= MOST_SKIPPED:
            raise UserError(
                f"the last {self._skipped} steps were skipped, as their gradients were not finite. "
                "Lower `rate` or set `precision: float32` in a recipe file, with a new --out."
            )
        progress, means = self.progress, rows[finite].mean(0).tolist()
        step_seconds = (time.monotonic() - self._flushed_at) / len(rows)
        self._flushed_at = time.monotonic()
        metrics = {
            "epoch": progress.step * self.recipe.batch / self.images,
            "loss": sum(means[:-1]),
            **dict(zip((*self._terms, "gradient_norm"), means, strict=True)),
            "skipped_steps": int((~finite).sum()),
            "rate": self.recipe.rate_at(progress.step, min(1, progress.share)),
            "images_per_second": self.recipe.batch / step_seconds,
            "seconds": progress.seconds,
        }
        self.write(metrics)
        if self.log is not None:
            total = self.recipe.total_steps(self.images)
            by_clock = 60 * (self.recipe.minutes or 0) - progress.seconds
            seconds_left = max(0, (total - progress.step) * step_seconds if total else by_clock)
            self.log.show(progress.step, progress.share, seconds_left, metrics)

    def write(self, metrics: dict[str, float]) -> None:
        with self.world.together():
            if self.log is not None:
                self.log.write(self.progress.step, metrics)
