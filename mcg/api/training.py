"""Training from Python."""

import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mcg.errors import UserError
from mcg.train.distributed.launch import launch_here
from mcg.train.distributed.voice import one_voice
from mcg.train.job import train
from mcg.train.loggers import Logger, LoggerName
from mcg.train.options import Options
from mcg.train.recipe import Recipe, load_recipe
from mcg.train.run import Run


def fit(
    data: Path | str,
    out: Path | str,
    *,
    recipe: Recipe | Path | str = "fast",
    model: str | None = None,
    backbone: str | None = None,
    size: str | int | None = None,
    batch: int | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    patience: float | None = None,
    init: Path | str | None = None,
    freeze: Sequence[str] = (),
    device: str | None = None,
    gpus: int | None = None,
    loggers: Sequence[Logger | LoggerName] = (),
    options: Options | None = None,
    **settings: Any,
) -> Run:
    """Train a model, as `mcg train` does. The same call again resumes, and a longer one extends.

    Args:
        data: A folder or URL of shards, or a data set in any supported format.
        out: The run's folder.
        recipe: fast, paper, a YAML file or a `Recipe`. The arguments below override it.
        model: A variant. By default mcg, or the model of `init`.
        backbone: timm/NAME, to use that feature extractor with its pretrained weights.
        size: The input size, N or HxW. By default that of `init`, or chosen from the data.
        batch: The global batch size, over all ranks.
        epochs: The run's length in epochs.
        steps: The run's length in steps instead.
        minutes: The run's length in time instead.
        patience: Stop early once this many epochs have brought no better AP.
        init: Weights to start from: a run, a weights file, a transformers RT-DETR or a Hub name.
        freeze: Parts that keep their initial weights, such as backbone and encoder.
        device: cpu or cuda. By default a GPU if there is one.
        gpus: Train on this many GPUs of this machine, each in a process of its own.
        loggers: "mlflow", "wandb" or objects of your own, in addition to TensorBoard.
        options: How the run is carried out: the loader's workers, how often it validates and so on.
        settings: Any other setting of a recipe, such as `seed`, `queries` or `augmentation`.
    """
    settings |= {
        "model": model,
        "backbone": backbone,
        "size": size,
        "batch": batch,
        "epochs": epochs,
        "steps": steps,
        "minutes": minutes,
        "patience": patience,
        "init": init and str(init),
        "freeze": [freeze] if isinstance(freeze, str) else freeze or None,
    }
    given = {name: value for name, value in settings.items() if value is not None}
    options, folder = options or Options(), Path(out).expanduser()
    named = tuple(one for one in loggers if isinstance(one, str))
    own = [one for one in loggers if not isinstance(one, str)]
    options = replace(options, device=device or options.device, logger=options.logger + named)
    with one_voice():
        chosen = (recipe if isinstance(recipe, Recipe) else load_recipe(recipe)).changed(given)
        if gpus is None or "WORLD_SIZE" in os.environ:
            train(data, folder, chosen, options, own)
        elif own:
            raise UserError("your own loggers cannot follow `gpus`. Start this under torchrun.")
        else:
            _train_in_processes(gpus, data, folder, chosen, options)
    return Run(folder)


def _train_in_processes(
    ranks: int, data: Path | str, out: Path, recipe: Recipe, options: Options
) -> None:
    """Each rank runs the command, so the calling program is not started again."""
    with TemporaryDirectory() as scratch:
        settings = {k: v for k, v in asdict(recipe).items() if k != "batch" or recipe.batch_given}
        (file := Path(scratch) / "recipe.yaml").write_text(json.dumps(settings))
        command = ["-m", "mcg", "train"]
        for name, value in {"data": data, "out": out, "recipe": file, **asdict(options)}.items():
            if value is not None and value is not False and value != ():
                values = () if value is True else value if isinstance(value, tuple) else [value]
                command += [f"--{name.replace('_', '-')}", *map(str, values)]
        if status := launch_here(ranks, options.device, command):
            raise UserError(f"training ended with status {status}. Its message is above.")
