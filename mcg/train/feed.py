"""One rank's batches, made ahead of the step by worker processes."""

import itertools
import os
import shutil
import signal
from collections.abc import Callable, Generator
from contextlib import closing

import torch
from torch.utils.data import DataLoader

from mcg.allocator import keep_freed_memory
from mcg.data.batches import Batch, Batches, Request, Unpainted
from mcg.data.loading.augment_group import Grouping
from mcg.data.loading.order import SampleOrder, StreamOrder
from mcg.data.loading.stream import Placed, stream_steps
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.runtime.children import end_with_parent
from mcg.runtime.console import notice
from mcg.runtime.torch_private import kill_loader_workers
from mcg.train.distributed.world import World
from mcg.train.recipe import Recipe
from mcg.train.stopping import SIGNALS
from mcg.train.waits import Waits

MOST_WORKERS = 12
ENOUGH_WORKERS = 4  # with fewer, the GPU decodes and resizes, which takes time from its steps


def feed(
    split: Split,
    recipe: Recipe,
    world: World,
    workers: int | None,
    first_step: int,
    fraction_at: Callable[[int], float],
    streamed: bool = True,
) -> Generator[Batch | UserError]:
    """Endless. A batch that cannot be read comes as its error, for the ranks to agree on.

    Threads of this process read the samples, so that the workers share one stream of each shard.
    Without `streamed`, the workers read them by position, in the order of runs up to 0.2.0.
    """
    batch, on_gpu, mine = recipe.batch, world.device.type == "cuda", world.share(recipe.batch)
    if workers is None:
        pixels = len(mine) * recipe.input_size.height * recipe.input_size.width
        workers = _default_workers(3 * pixels) if on_gpu else 0
    for_gpu = on_gpu and workers < ENOUGH_WORKERS
    grouping, waits = Grouping(batch), Waits(workers, world.device)
    order = (
        StreamOrder(split.shard_sizes, recipe.seed, batch, split.sample_bytes)
        if streamed
        else SampleOrder(split.shard_sizes, recipe.seed)
    )

    def requests() -> Generator[Request | UserError]:
        with closing(_groups(split, order, grouping, mine, first_step)) as groups:
            try:
                for step, samples in enumerate(waits.reading(groups), first_step):
                    unmixed = fraction_at(step) >= 1 - recipe.augmentation.clean_tail
                    first = step * batch
                    yield Request(range(first + mine.start, first + mine.stop), unmixed, samples)
            except UserError as error:
                yield from itertools.repeat(error)

    sampler = requests()
    loader: DataLoader[Batch | Unpainted | UserError] = DataLoader(
        Batches(
            split,
            order,
            recipe.input_size,
            recipe.augmentation,
            2 * recipe.denoising,
            grouping,
            for_gpu,
        ),
        batch_size=None,
        sampler=sampler,
        num_workers=workers,
        # Forked workers start at once, whatever started this process.
        multiprocessing_context="fork" if workers else None,
        pin_memory=on_gpu,
        worker_init_fn=_start_worker,
    )
    batches = iter(loader)
    try:
        for made in waits.loading(batches):
            yield _on_device(made, world.device)
    finally:
        # A traceback would keep the workers alive, and they ignore the SIGTERM sent at exit.
        kill_loader_workers(batches)
        sampler.close()


def _on_device(made: Batch | Unpainted | UserError, device: torch.device) -> Batch | UserError:
    try:
        return made if isinstance(made, UserError) else made.to(device)
    except UserError as error:  # an image that only decoding shows to be damaged
        return error


def _groups(
    split: Split, order: StreamOrder | SampleOrder, grouping: Grouping, mine: range, step: int
) -> Generator[Placed]:
    """For each step from `step` on, the samples in the groups of the slots `mine`."""
    if isinstance(order, SampleOrder):
        yield from itertools.repeat({})
        return
    done = step % grouping.steps
    with closing(stream_steps(split, order, grouping.slots_for(mine), step - done)) as steps:
        while True:
            samples: Placed = {}
            for placed in itertools.islice(steps, grouping.steps):
                samples |= placed
            yield from itertools.repeat(samples, grouping.steps - done)
            done = 0


def _default_workers(batch_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) // (ranks := int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    wanted = min(MOST_WORKERS, max(1, cores - 1))  # the step needs a core too
    # Each worker keeps two batches in shared memory while it makes a third.
    room = shutil.disk_usage("/dev/shm").free // (3 * batch_bytes * ranks)
    if room < wanted:
        notice(f"/dev/shm has room for {room} loader workers. In Docker, raise --shm-size.")
    return min(wanted, room)


def _start_worker(_worker: int) -> None:
    keep_freed_memory()  # or the system clears fresh pages for every image

    # A signal to the whole job must not kill a worker before the run is saved.
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    end_with_parent()
