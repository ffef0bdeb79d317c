"""Checks that several GPUs give the update of one, and measures how well they scale.

torchrun --nproc-per-node gpu slurm/scaling.py
sbatch --nodes 8 --gpus-per-node 8 --cpus-per-gpu 8 slurm/train.sh slurm/scaling.py
"""

import sys
import time
from collections.abc import Iterable
from contextlib import closing
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
import tyro

from mcg.data.batches import Batch
from mcg.data.dataset import Split, open_dataset
from mcg.data.scenes import CLASSES, write_scenes
from mcg.model.rtdetr import RTDETR
from mcg.runtime.console import notice
from mcg.train.distributed.voice import one_voice
from mcg.train.distributed.world import World, join_world
from mcg.train.feed import feed
from mcg.train.graphs import EAGER_STEPS, pad_targets
from mcg.train.recipe import Recipe, load_recipe
from mcg.train.trainer import Trainer

ENGINES = {"ddp": None, **({"ZeRO 1": 1, "ZeRO 2": 2} if find_spec("deepspeed") else {})}
TOLERANCE = 0.05  # rounding flips some ReLUs; a missing or doubled share is an error near 1
BATCHES = 3  # on some, rounding flips a match too. A real fault shows on all.


def main(
    model: str = "mcg",
    size: str = "640",
    images: int = 16,
    steps: int = 30,
    device: str | None = None,
) -> None:
    """Check the ranks against one process, then time both. Exits with 1 if a check fails.

    Args:
        model: The model to train.
        size: The input size of the timed steps.
        images: Images for each rank in a timed step.
        steps: Steps to time. They leave out loading the images.
        device: cpu or cuda. By default a GPU if there is one.
    """
    with one_voice(), join_world(device) as world, TemporaryDirectory() as folder:
        write_scenes(Path(folder), {"train": 16})
        split, alone = open_dataset(folder).split("train"), World(world.device)
        small = load_recipe(model=model, size="128", batch=2 * world.size, precision="float32")
        checks = [small.changed({"seed": seed}) for seed in range(BATCHES)]
        expected = cache(lambda i: first_gradient(split, checks[i], alone, None))
        timed = load_recipe(model=model, size=size, batch=images)
        seconds_alone, _ = time_steps(split, timed, alone, None, steps)
        notice(f"{model} at {size}, {images} images a rank, {world.size} × {world.device.type}")
        notice(f"alone {1e3 * seconds_alone:.1f} ms a step")

        passed, timed = True, timed.changed({"batch": images * world.size})
        for engine, zero in ENGINES.items():
            for i, recipe in enumerate(checks):
                got = first_gradient(split, recipe, world, zero)
                error = world.on_leader(partial(relative_error, got, expected(i)))
                if error < TOLERANCE:
                    break
            seconds, in_step = time_steps(split, timed, world, zero, steps)
            right = error < TOLERANCE and in_step
            passed &= right
            notice(
                f"{engine:7}{'ok' if right else 'WRONG'}: gradient error {error:.1e}, ranks "
                f"{'agree' if in_step else 'differ'}; {1e3 * seconds:.1f} ms a step, "
                f"{timed.batch / seconds:,.1f} images/s, efficiency {seconds_alone / seconds:.0%}"
            )
    sys.exit(0 if passed else 1)


def start(
    split: Split, recipe: Recipe, world: World, zero: int | None
) -> tuple[Trainer, Batch, torch.Tensor]:
    torch.manual_seed(0)
    trainer = Trainer(RTDETR(recipe.model_config_for(len(CLASSES))), recipe, world, zero=zero)
    with closing(feed(split, recipe, world, 0, 0, lambda _: 0)) as batches:
        batch = next(batches)
    assert isinstance(batch, Batch), batch
    return trainer, batch, torch.tensor([1e-4, 0.5], device=world.device)


def first_gradient(split: Split, recipe: Recipe, world: World, zero: int | None) -> torch.Tensor:
    """Whole only on the leader. After one step, each momentum is a multiple of the gradient."""
    # Unclipped, so that a wrong scale shows.
    trainer, batch, schedule = start(split, recipe.changed({"clip": 1e30}), world, zero)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        trainer.step(batch, schedule)
    state = trainer.engine.optimizer_state()
    return flatten(state[key].cpu() for key in sorted(state) if key.endswith("/momentum"))


def time_steps(
    split: Split, recipe: Recipe, world: World, zero: int | None, steps: int
) -> tuple[float, bool]:
    """Seconds a step, and whether all ranks end with the same finite weights."""
    trainer, batch, schedule = start(split, recipe, world, zero)
    step = trainer.fastest_step()
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        for count in (EAGER_STEPS + 2 if world.device.type == "cuda" else 1, steps):
            started = time.monotonic()
            metrics = torch.stack([step(batch, schedule) for _ in range(count)]).cpu()
        seconds = world.largest((time.monotonic() - started) / steps)[0]

        # A crowded image on the last rank alone makes all capture a graph late. Then they go back.
        most = int(world.largest(batch.labels.shape[1])[0])
        crowded = pad_targets(batch, 2 * most) if world.rank == world.size - 1 else batch
        late = [step(one, schedule) for one in (crowded, batch, crowded)]
        metrics = torch.cat([metrics, torch.stack(late).cpu()])
    total = flatten(trainer.model.parameters()).detach().double().abs().sum().item()
    sums = world.gather(total if metrics.isfinite().all() else None)
    return seconds, None not in sums and len(set(sums)) == 1


def flatten(tensors: Iterable[torch.Tensor]) -> torch.Tensor:
    return torch.cat([tensor.flatten() for tensor in tensors])


def relative_error(got: torch.Tensor, expected: torch.Tensor) -> float:
    return float((got - expected).norm() / expected.norm())


if __name__ == "__main__":
    tyro.cli(main)
