"""The training loop."""

import itertools
import math
import os
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.utils.data import DataLoader

from mcg.console import notice
from mcg.data.batches import Batch, Batches, Request
from mcg.data.dataset import Dataset
from mcg.data.order import SampleOrder
from mcg.errors import UserError
from mcg.eval.score import Scores
from mcg.loss.criterion import TERMS
from mcg.model.weights import BEST, LAST, Weights
from mcg.train.checkpoints import Progress
from mcg.train.graphs import GraphedStep, Step
from mcg.train.log import Log
from mcg.train.options import Options
from mcg.train.run_folder import RunFolder
from mcg.train.step import FIGURES, Trainer
from mcg.train.stopping import ignore_stop_signals, stop_requests
from mcg.train.validation import validate

MOST_SKIPPED = 20  # steps in a row whose gradient is not finite


@dataclass
class Loop:
    trainer: Trainer
    dataset: Dataset
    folder: RunFolder
    options: Options
    progress: Progress
    log: Log | None  # the leader's

    def __post_init__(self) -> None:
        self.recipe, self.world = self.trainer.recipe, self.trainer.world
        self.images = len(self.dataset.split("train"))
        self.total_steps = self.recipe.total_steps(self.images)
        self.progress.share = self._share()
        self._unlogged: list[Tensor] = []
        self._logged_at = self._saved_at = self.progress.seconds
        self._skipped = 0

    def run(self) -> Scores | None:
        """Train to the end and return the last scores, or None if told to stop before it."""
        recipe, progress, batches = self.recipe, self.progress, self._batches()
        step, started, stop = self._stepper(), None, False
        with stop_requests() as requested:
            while progress.share < 1:
                if stop or progress.step >= (self.options.stop_at or math.inf):
                    self._save()
                    return None
                batch = next(batches)
                started = started or time.monotonic() - progress.seconds
                rate = recipe.rate_at(progress.step, progress.share)
                schedule = self._on_device(rate, recipe.average_weight_at(progress.step))
                self._unlogged.append(step(batch, schedule))

                # Ranks agree on the time and on stopping, so that all take the same branches.
                progress.step += 1
                agreed = self.world.largest(time.monotonic() - started, requested.is_set())
                progress.seconds, stop = agreed[0], bool(agreed[1])
                progress.share = self._share()
                if progress.step == 1 or progress.step % self.options.log_every == 0:
                    self._write_log()
                if self._validation_due() and not stop:
                    self._validate()
                    self._save()
                elif progress.seconds - self._saved_at >= 60 * self.options.checkpoint_minutes:
                    self._save()
        self._save()
        return self._validate()

    def _stepper(self) -> Step:
        if self.options.compile:
            self.trainer.model.backbone.compile()
            self.trainer.model.neck.compile()
        if self.options.eager or not self.world.can_record_graphs:
            return self.trainer.step
        return GraphedStep(self.trainer.step, on_failure=self.trainer.model.zero_grad)

    def _share(self) -> float:
        if self.total_steps is not None:
            return self.progress.step / self.total_steps
        assert self.recipe.minutes is not None
        return self.progress.seconds / (60 * self.recipe.minutes)

    def _batches(self) -> Iterator[Batch]:
        recipe, world, split = self.recipe, self.world, self.dataset.split("train")
        order, each = SampleOrder(split.shard_sizes, recipe.seed), recipe.batch // world.size
        on_gpu, workers = world.device.type == "cuda", self.options.workers
        if workers is None:
            cores = len(os.sched_getaffinity(0)) // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
            workers = min(8, max(1, cores)) if on_gpu else 0

        def request(step: int) -> Request:
            first = step * recipe.batch + world.rank * each
            share = step / self.total_steps if self.total_steps else self.progress.share
            return Request(range(first, first + each), share >= 1 - recipe.augmentation.clean_tail)

        loader: DataLoader[Batch | UserError] = DataLoader(
            Batches(split, order, recipe.input_size, recipe.augmentation, 2 * recipe.denoising),
            batch_size=None,
            sampler=map(request, itertools.count(self.progress.step)),
            num_workers=workers,
            pin_memory=on_gpu,
            worker_init_fn=ignore_stop_signals,
        )
        for batch in loader:
            if isinstance(batch, UserError):
                raise batch
            yield batch.to(world.device)

    def _on_device(self, *values: float) -> Tensor:
        device = self.world.device
        return torch.tensor(values, pin_memory=device.type == "cuda").to(device, non_blocking=True)

    def _write_log(self) -> None:
        """The one place where figures are read back from the device."""
        if not self._unlogged:
            return
        rows = (self.world.reduce(torch.stack(self._unlogged)) / self.world.size).cpu()
        self._unlogged.clear()
        finite = rows[:, -1].isfinite()
        for taken in finite.tolist():
            self._skipped = 0 if taken else self._skipped + 1
        if self._skipped >= MOST_SKIPPED:
            raise UserError(
                f"the last {self._skipped} steps were skipped, as their gradients were not finite. "
                "Lower `rate` or set `precision: float32` in a recipe file."
            )
        progress = self.progress
        step_seconds = (progress.seconds - self._logged_at) / len(rows)
        self._logged_at = progress.seconds
        if self.log is None:
            return
        means = dict(zip(FIGURES, rows[finite].mean(0).tolist(), strict=True))
        figures = {
            "epoch": progress.step * self.recipe.batch / self.images,
            "loss": sum(means[term] for term in TERMS),
            **means,
            "skipped_steps": int((~finite).sum()),
            "rate": self.recipe.rate_at(progress.step, min(1, progress.share)),
            "images_per_second": self.recipe.batch / step_seconds,
            "seconds": progress.seconds,
        }
        self.log.write(progress.step, figures)
        seconds_left = progress.seconds * max(0, 1 / progress.share - 1)
        self.log.show(progress.step, progress.share, seconds_left, figures)

    def _validation_due(self) -> bool:
        progress, parts = self.progress, self.options.validations
        images_since = (progress.step - progress.validated_step) * self.recipe.batch
        new_part = int(progress.validated_share * parts) < int(progress.share * parts) < parts
        return new_part and images_since >= self.images

    def _validate(self) -> Scores:
        progress, classes = self.progress, self.dataset.classes
        weights = Weights(self.trainer.average, self.recipe.input_size, classes.names, classes.ids)
        scores = validate(weights, self.dataset.split("val"), self.world)
        ap, ap50 = scores.metrics["AP"], scores.metrics["AP50"]
        best = progress.best_ap is None or not ap < progress.best_ap  # true for NaN too

        def write() -> None:
            for name in (LAST, BEST) if best else (LAST,):
                replace(weights, threshold=scores.threshold).save(self.folder.path / name)

        self.world.on_leader(write)
        progress.validated_step, progress.validated_share = progress.step, progress.share
        if best and math.isfinite(ap):
            progress.best_ap = ap
        if self.log is not None:
            self.log.write(progress.step, scores.metrics)
            notice(
                f"step {progress.step}: AP {ap:.1f}, AP50 {ap50:.1f} (coco, val, {weights.size})"
            )
        return scores

    def _save(self) -> None:
        self._write_log()
        state = self.trainer.state_dict()
        self.world.on_leader(lambda: self.folder.checkpoints.save(state, self.progress))
        self._saved_at = self.progress.seconds
