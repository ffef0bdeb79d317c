import os
import sys
from pathlib import Path

from mcg.cli import arguments
from mcg.train.distributed.voice import one_voice
from mcg.train.options import Options
from mcg.train.recipe import load_recipe


def run(
    data: str,
    out: Path,
    recipe: str = "fast",
    model: str | None = None,
    size: str | None = None,
    batch: int | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    seed: int | None = None,
    init: str | None = None,
    queries: int | None = None,
    native: bool = False,
    gpus: int | None = None,
    runtime: Options = Options(),  # noqa: B008
) -> None:
    """Train a model, on one device or several. The same command again resumes.

    Args:
        data: A folder or URL of shards, or a data set, which is then packed into the run's folder.
        out: The run's folder.
        recipe: fast, paper or a YAML file. The options below override it.
        model: mcg (the default), mcg-nano, r18, r34, r50, or an ablation such as dualconv-cgd-p2.
        size: The input size, N or HxW. By default it is chosen from the objects and the device.
        batch: Images in a step, over all ranks. By default up to 16 for each GPU, or 4 on a CPU.
        epochs: The run's length. 300 by default.
        steps: The run's length in steps instead.
        minutes: The run's length in time instead. The schedule fits it.
        seed: Decides the first weights, the order of the images and their augmentation.
        init: Weights to start from: a run of ours, or a transformers RT-DETR folder or Hub name.
        queries: The most objects that the model finds in one pass. Chosen along with the size.
        native: Train on crops at the images' own resolution, and predict in tiles.
        gpus: Train on this many GPUs of this machine, each in a process of its own.
    """
    if gpus is not None and "WORLD_SIZE" not in os.environ:
        from mcg.train.distributed.launch import launch_here

        sys.exit(launch_here(gpus, runtime.device, ["-m", "mcg", *arguments.get()]))

    from mcg.train.job import train

    with one_voice():
        chosen = load_recipe(
            recipe,
            model=model,
            size=size,
            batch=batch,
            epochs=epochs,
            steps=steps,
            minutes=minutes,
            seed=seed,
            init=init,
            queries=queries,
            augmentation={"native": True} if native else None,
        )
        train(data, out, chosen, runtime)
