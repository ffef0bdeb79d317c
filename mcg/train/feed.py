"""One rank's batches, made ahead of the step by worker processes."""

import itertools
import multiprocessing
import os
import shutil
import signal
import threading
from collections.abc import Callable, Generator

from torch.utils.data import DataLoader

from mcg.data.batches import Batch, Batches, Request
from mcg.data.loading.order import SampleOrder
from mcg.data.split import Split
from mcg.errors import UserError
from mcg.runtime.console import notice
from mcg.runtime.torch_private import kill_loader_workers
from mcg.train.distributed.world import World
from mcg.train.recipe import Recipe
from mcg.train.stopping import SIGNALS

MOST_WORKERS = 8


def feed(
    split: Split,
    recipe: Recipe,
    world: World,
    workers: int | None,
    first_step: int,
    share_at: Callable[[int], float],
) -> Generator[Batch | UserError]:
    """Endless. A batch that cannot be read comes as its error, for the ranks to agree on."""
    on_gpu, mine = world.device.type == "cuda", world.share(recipe.batch)
    if workers is None:
        pixels = len(mine) * recipe.input_size.height * recipe.input_size.width
        workers = _default_workers(3 * pixels) if on_gpu else 0

    def request(step: int) -> Request:
        first = step * recipe.batch
        unmixed = share_at(step) >= 1 - recipe.augmentation.clean_tail
        return Request(range(first + mine.start, first + mine.stop), unmixed)

    order = SampleOrder(split.shard_sizes, recipe.seed)
    loader: DataLoader[Batch | UserError] = DataLoader(
        Batches(split, order, recipe.input_size, recipe.augmentation, 2 * recipe.denoising),
        batch_size=None,
        sampler=map(request, itertools.count(first_step)),
        num_workers=workers,
        pin_memory=on_gpu,
        worker_init_fn=_live_as_long_as_parent,
    )
    batches = iter(loader)
    try:
        for batch in batches:
            yield batch if isinstance(batch, UserError) else batch.to(world.device)
    finally:
        # A traceback would keep the workers alive, and they ignore the SIGTERM sent at exit.
        kill_loader_workers(batches)


def _default_workers(batch_bytes: int) -> int:
    cores = len(os.sched_getaffinity(0)) // (ranks := int(os.environ.get("LOCAL_WORLD_SIZE", 1)))
    wanted = min(MOST_WORKERS, max(1, cores))
    # Each worker keeps two batches in shared memory while it makes a third.
    room = shutil.disk_usage("/dev/shm").free // (3 * batch_bytes * ranks)
    if room < wanted:
        notice(f"/dev/shm has room for {room} loader workers. In Docker, raise --shm-size.")
    return min(wanted, room)


def _live_as_long_as_parent(_worker: int) -> None:
    # A signal to the whole job must not kill a worker before the run is saved.
    for number in SIGNALS:
        signal.signal(number, signal.SIG_IGN)

    # An orphan would hold its rank's sockets open, and the other ranks would wait on them.
    def follow() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow, daemon=True).start()
