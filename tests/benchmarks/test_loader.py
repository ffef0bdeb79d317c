"""The loader by itself: its speed on a core, on a GPU and over HTTP, and its start and memory."""

import io
import multiprocessing
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from functools import partial
from itertools import islice
from statistics import median

import psutil
import pytest
import torch
import webdataset
from PIL import Image

from mcg.allocator import keep_freed_memory
from mcg.data.batches import Batches, Request
from mcg.data.dataset import open_dataset
from mcg.data.loading.order import StreamOrder
from mcg.data.loading.stream import stream_steps
from mcg.data.shards.pack import pack
from mcg.train.distributed.world import World
from mcg.train.feed import feed
from mcg.train.recipe import load_recipe
from tests.benchmarks.conftest import clock
from tests.data.server import serving

LATE = 10**5  # a step at which mixing has its full strength
CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def recipe():
    return load_recipe(size=640, batch=16)


@pytest.fixture(scope="module")
def originals(real_data, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("mcg.data.shards.writer.SHARD_SAMPLES", 50)
        return pack(real_data / "visdrone-mini", tmp_path_factory.mktemp("originals"))


@pytest.mark.parametrize(
    ("max_side", "for_gpu", "floor"), [(None, False, 140), (768, False, 300), (None, True, 900)]
)
def test_images_per_second_on_a_core(
    benchmark, request, originals, recipe, tmp_path, max_side, for_gpu, floor
):
    """CPU time of reading and augmenting. `for_gpu` leaves out what the GPU then does."""
    keep_freed_memory()
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)  # as in a worker
    dataset = (
        pack(originals.path, tmp_path, max_side=max_side, quality=75) if max_side else originals
    )
    split = dataset.split("train")
    order = StreamOrder(split.shard_sizes, 0, 16, split.sample_bytes)
    batches = Batches(split, order, recipe.input_size, recipe.augmentation, 200, for_gpu=for_gpu)

    def speed(steps=64):
        began = time.process_time()
        with closing(stream_steps(split, order, range(16), LATE)) as stream:
            for samples in islice(stream, steps):
                batches[Request(range(min(samples), max(samples) + 1), False, samples)]
        return 16 * steps / (time.process_time() - began)

    benchmark.extra_info["images_per_second"] = found = benchmark.pedantic(speed)
    print(f"{found:.0f} images/s")
    assert found >= floor


def images_per_second(split, recipe, world, workers, steps, first=LATE, untimed=0):
    with closing(feed(split, recipe, world, workers, first, lambda _: 0.5)) as batches:
        assert all(len(batch.pixels) for batch in islice(batches, untimed))
        began = clock()
        images = sum(len(batch.pixels) for batch in islice(batches, steps))
        return images / (clock() - began)


@pytest.mark.gpu
@pytest.mark.parametrize(("workers", "floor"), [(1, 400), (12, 1000)])
def test_images_per_second_on_a_gpu(benchmark, originals, recipe, workers, floor):
    """With one worker the GPU decodes and paints."""
    arguments = originals.split("train"), recipe, World(torch.device("cuda", 0)), workers
    found = benchmark.pedantic(images_per_second, arguments, {"steps": 100, "untimed": 30})
    benchmark.extra_info["images_per_second"] = found
    print(f"{found:.0f} images/s")
    assert found >= floor


def one_rank(location, rank, steps):
    torch.set_num_threads(1)
    split, recipe = open_dataset(location).split("train"), load_recipe(size=640, batch=16)
    return images_per_second(split, recipe, World(CPU, rank, 2), 2, steps, first=0)


def test_two_ranks_read_from_a_distant_server_as_fast_as_from_disk(
    benchmark, originals, monkeypatch
):
    """Each request takes 50 ms more. The time runs from before the first request for a shard."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    split, epochs, rounds = originals.split("train"), 3, 3
    steps = epochs * len(split) // 16
    spawn = multiprocessing.get_context("spawn")
    with serving(originals.path, latency=0.05) as server, ProcessPoolExecutor(2, spawn) as ranks:

        def speed(location, steps=steps):
            return 2 * min(ranks.map(one_rank, [location] * 2, range(2), [steps] * 2))

        speed(originals.path, steps=2)
        ratios = benchmark.pedantic(
            lambda: [speed(server.url) / speed(originals.path) for _ in range(rounds)]
        )
    # The next epoch has been begun, by reading ahead.
    requests = server.requests.total() / (rounds * epochs * len(split.shard_sizes))
    benchmark.extra_info.update(ratios=ratios, requests_per_shard_and_epoch=requests)
    print(f"{ratios} of the rate from disk, {requests:.2f} requests a shard and epoch")
    assert median(ratios) >= 0.9 and requests <= 2


@pytest.fixture(scope="module")
def million(tmp_path_factory):
    """4.3 GB, as webdataset writes them: a hundred copies of a tar of ten thousand samples."""
    folder = tmp_path_factory.mktemp("million")
    Image.new("RGB", (32, 32), "red").save(image := io.BytesIO(), "JPEG")
    with webdataset.ShardWriter(str(folder / "train-%03d.tar"), verbose=0) as writer:
        for n in range(10_000):
            labels = {"xyxy": [[2, 2, 10 + n % 20, 20]], "labels": [n % 3]}
            writer.write({"__key__": f"{n:07d}", "jpg": image.getvalue(), "json": labels})
    for n in range(1, 100):
        shutil.copy(folder / "train-000.tar", folder / f"train-{n:03d}.tar")
    yield folder
    shutil.rmtree(folder)


def test_a_million_plain_samples_start_quickly(benchmark, million, tmp_path, monkeypatch):
    """The whole command for one step, with nothing kept from an earlier count."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    options = "--model", "mcg-nano", "--size", "64", "--stop-at", "1", "--device", "cpu"
    command = sys.executable, "-m", "mcg", "train", "--data", million, "--out", tmp_path / "run"
    began = time.monotonic()
    benchmark.pedantic(subprocess.run, ([*command, *options],), {"check": True})
    assert time.monotonic() - began < 10


def test_memory_is_flat(benchmark, million, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    split = open_dataset(million).split("train")
    order = StreamOrder(split.shard_sizes, 0, 16, split.sample_bytes)

    def mebibytes():
        with closing(stream_steps(split, order, range(16), 0)) as stream:
            for step, _ in enumerate(islice(stream, 6000), 1):
                if step % 1000 == 0:
                    yield psutil.Process().memory_info().rss // 2**20

    benchmark.extra_info["mebibytes"] = found = benchmark.pedantic(lambda: list(mebibytes()))
    print(found)
    assert found[-1] - found[0] < 20
