"""The training loop."""

import math
import time
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from mcg.data.dataset import Dataset
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.eval.score import Scores
from mcg.infer.duplicates import nms_setting
from mcg.model.weights import BEST, LAST, Weights
from mcg.runtime.console import notice
from mcg.train.checkpoints import Progress
from mcg.train.feed import feed
from mcg.train.graphs import Step
from mcg.train.history import Unseen, unseen
from mcg.train.log import Log
from mcg.train.meter import Meter
from mcg.train.options import Options
from mcg.train.run_folder import RunFolder
from mcg.train.shown import shown
from mcg.train.stopping import StopRequests
from mcg.train.trainer import Trainer
from mcg.train.validation import validate

MOST_SCORING = 0.05  # of the time, in a run that the clock ends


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
        self.split = self.dataset.split("train")
        self.meter = Meter(self.recipe, len(self.split), self.world, self.progress, self.log)
        self.progress.share = self._fraction_at(self.progress.step)
        self._validated_fraction = self._fraction_at(self.progress.validated_step)
        self._saved_at, self._scoring = self.progress.seconds, 0.0

    def run(self) -> Scores | None:
        """Train to the end and return the last scores, or None if told to stop before it."""
        progress, options, world = self.progress, self.options, self.world
        step, first_step, started = self._stepper(), progress.step, 0.0
        batches = feed(
            self.split,
            self.recipe,
            world,
            options.workers,
            first_step,
            self._fraction_at,
            progress.streamed,
        )
        with StopRequests() as requests, closing(batches):
            for batch in batches:
                mistake = batch if isinstance(batch, UserError) else None
                if progress.step <= first_step + 1:  # the first step compiles and tunes: no clock
                    started = time.monotonic() - progress.seconds

                # Ranks agree on the time and on stopping, so that all take the same branches.
                progress.seconds, stop, failed = world.largest(
                    time.monotonic() - started, requests.pending(world.leader), bool(mistake)
                )
                progress.share = self._fraction_at(progress.step)
                if progress.step == 1 or progress.step % options.log_every == 0:
                    self.meter.flush()
                if progress.share >= 1:
                    break
                # One step at least, or a job that is warned at once would be requeued for ever.
                stop = stop and progress.step > first_step
                if stop or failed or progress.step >= (options.stop_at or math.inf):
                    self._save()
                    world.raise_any(mistake)
                    if stop:
                        world.on_leader(requests.confirm_saved)
                    return None
                if self._validation_due():
                    self._save()  # first, since validation may meet a damaged shard
                    scores = self._validate()
                    if self._out_of_patience():
                        notice(f"Stopping early: the best AP is still step {progress.best_step}'s.")
                        return scores
                    self._scoring += world.largest(time.monotonic() - started)[0] - progress.seconds
                elif progress.seconds - self._saved_at >= 60 * options.checkpoint_minutes:
                    self._save()

                assert not isinstance(batch, UserError)
                self.meter.add(step(batch, self._schedule()))
                progress.step += 1
            self._save()
        return self._validate()

    def _stepper(self) -> Step:
        return self.trainer.step if self.options.eager else self.trainer.fastest_step()

    def _fraction_at(self, step: int) -> float:
        """The fraction of the run that lies before `step`. The clock knows only the present."""
        if total := self.recipe.total_steps(len(self.split)):
            return step / total
        assert self.recipe.minutes is not None
        return self.progress.seconds / (60 * self.recipe.minutes)

    def _schedule(self) -> Tensor:
        recipe, step, device = self.recipe, self.progress.step, self.world.device
        values = recipe.rate_at(step, self.progress.share), recipe.ema_weight_at(step)
        return torch.tensor(values, pin_memory=device.type == "cuda").to(device, non_blocking=True)

    def _validation_due(self) -> bool:
        progress, parts = self.progress, self.options.validations
        images_since = (progress.step - progress.validated_step) * self.recipe.batch
        new_part = int(self._validated_fraction * parts) < int(progress.share * parts)
        affordable = not self.recipe.minutes or self._scoring <= MOST_SCORING * progress.seconds
        wanted = (new_part and affordable) or self._out_of_patience()
        return wanted and images_since >= len(self.split)

    def _out_of_patience(self) -> bool:
        epochs = (
            (self.progress.step - self.progress.best_step) * self.recipe.batch / len(self.split)
        )
        return epochs >= (self.recipe.patience or math.inf)

    @cached_property
    def _shown(self) -> dict[str, Any]:
        return shown(self.split, self.recipe.augmentation.native)

    @cached_property
    def _unseen(self) -> Unseen:
        return self.world.on_leader(
            lambda: unseen(self.dataset, self.folder.path, self.recipe.init)
        )

    @property
    def val(self) -> Split:
        """Without the images that this run or its ancestors trained on."""
        return self._unseen.of(self.dataset.splits.get("val", self.split))

    def _validate(self) -> Scores:
        progress, classes = self.progress, self.dataset.classes
        weights = Weights(self.trainer.ema, self.recipe.input_size, classes.names, classes.ids)
        with self.world.together():
            weights = replace(weights, **self._shown)
        weights = replace(
            weights, pixel_rule=self.dataset.pixel_rule, class_map=self.recipe.classes
        )
        weights, val = replace(weights, **self._unseen.card), self.val
        scores, nms_iou = validate(weights, val, self.world, self.recipe.suppress)
        weights = replace(weights, nms_iou=nms_iou)
        ap, ap50 = scores.metrics["AP"], scores.metrics["AP50"]
        best = progress.best_ap is None or not ap < progress.best_ap  # true for NaN too

        def write() -> None:
            for name in (LAST, BEST) if best else (LAST,):
                replace(weights, threshold=scores.threshold).save(self.folder.path / name)

        self.world.on_leader(write)
        progress.validated_step, self._validated_fraction = progress.step, progress.share
        if best:
            progress.best_ap, progress.best_step = ap if math.isfinite(ap) else None, progress.step
        with self.world.together():
            if self.log is not None:
                self.log.validation(progress.step, scores, val)
        setting = f"coco, val, {self.recipe.scored_at}{nms_setting(nms_iou)}"
        if len(val):
            notice(f"step {progress.step}: AP {ap:.1f}, AP50 {ap50:.1f} ({setting})")
        return scores

    def _save(self) -> None:
        self.meter.flush()
        if self.progress.step:
            state = self.trainer.state_dict()
            self.world.on_leader(lambda: self.folder.checkpoints.save(state, self.progress))
        self._saved_at = self.progress.seconds
