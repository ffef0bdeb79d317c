import os
import sys
from pathlib import Path

from mcg.cli import arguments
from mcg.train.options import Options


def run(
    data: str,
    out: Path,
    recipe: str = "fast",
    model: str | None = None,
    backbone: str | None = None,
    size: str | None = None,
    batch: int | None = None,
    epochs: float | None = None,
    steps: int | None = None,
    minutes: float | None = None,
    patience: float | None = None,
    seed: int | None = None,
    init: str | None = None,
    freeze: tuple[str, ...] = (),
    queries: int | None = None,
    native: bool = False,
    classes: str | None = None,
    bands: str | None = None,
    gpus: int | None = None,
    runtime: Options = Options(),  # noqa: B008
) -> None:
    """Train a model, on one device or several. The same command again resumes.

    With a larger --epochs, --steps or --minutes than before, it extends a finished run.

    Args:
        data: A folder or URL of shards, or a data set, which is then packed into the run's folder.
        out: The run's folder.
        recipe: fast, paper or a YAML file. The options below override it.
        model: mcg, mcg-nano, mcg-r18, r18, r50, an ablation such as dualconv-cgd-p2, and more.
            By default mcg, or the model of --init.
        backbone: timm/NAME, to use that feature extractor with its pretrained weights.
        size: The input size, N or HxW. By default it is chosen from the objects and the device.
        batch: The global batch size, over all ranks. By default up to 16 a GPU, or 4 on a CPU.
        epochs: The run's length in epochs. 300 by default.
        steps: The run's length in steps instead.
        minutes: The run's length in time instead. The learning rate schedule fits it.
        patience: Stop early once this many epochs have brought no better AP.
        seed: Sets the initial weights, the order of the images and their augmentation.
        init: Weights to start from: a run, a weights file, a transformers RT-DETR or a Hub name.
            A run also gives its size and queries.
        freeze: Parts that keep their initial weights, such as backbone and encoder.
        queries: The number of object queries. By default it is chosen along with the size.
        native: Train on crops at the images' own resolution, and predict in tiles.
        classes: Keep, drop, merge or rename classes: car,van or van=car,* or a file.
        bands: The bands to take from multi-band TIFFs, counted from 1, such as 4,3,2.
        gpus: Train on this many GPUs of this machine, each in a process of its own.
    """
    if gpus is not None and "WORLD_SIZE" not in os.environ:
        from mcg.train.distributed.launch import launch_here

        sys.exit(launch_here(gpus, runtime.device, ["-m", "mcg", *arguments.get()]))

    from mcg.api.training import fit

    fit(
        data,
        out,
        recipe=recipe,
        model=model,
        backbone=backbone,
        size=size,
        batch=batch,
        epochs=epochs,
        steps=steps,
        minutes=minutes,
        patience=patience,
        seed=seed,
        init=init,
        freeze=freeze,
        queries=queries,
        classes=classes,
        bands=bands,
        augmentation={"native": True} if native else None,
        options=runtime,
    )
