"""A run in words, for its report and for the loggers."""

from dataclasses import asdict
from datetime import timedelta
from typing import Any

from mcg.model.rtdetr import describe
from mcg.runtime.hardware import hardware
from mcg.train.checkpoints import Progress
from mcg.train.run_folder import flat_settings
from mcg.train.trainer import Trainer


def settings_of(trainer: Trainer) -> dict[str, Any]:
    return flat_settings(asdict(trainer.recipe)) | {"hardware": _hardware(trainer)}


def about(trainer: Trainer, progress: Progress) -> dict[str, str]:

    settings = flat_settings(asdict(trainer.recipe)).items()
    return {
        "Model": describe(trainer.model),
        "Hardware": _hardware(trainer),
        "Training": f"{progress.step:,} steps in {timedelta(seconds=round(progress.seconds))}",
        "Recipe": ", ".join(f"{k} {value}" for k, value in settings if value not in (None, (), {})),
    }


def _hardware(trainer: Trainer) -> str:
    precision = "bfloat16" if trainer.mixed else "float32"
    return f"{trainer.world.size} × {hardware(trainer.world.device)}, {precision}"
