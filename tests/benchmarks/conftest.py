"""`race` times our code beside its peers, and fails when our lead drops below a floor."""

import os
from pathlib import Path
from statistics import median
from time import perf_counter

import pytest
import torch

from mcg.allocator import keep_freed_memory
from mcg.data.shards.pack import pack
from tests.benchmarks.settings import kernel_profile

SAMPLE_SECONDS = 0.02  # a faster call is repeated, so that one wait for the GPU counts for little
RACE_SECONDS = 4
RESULTS = pytest.StashKey[list]()


def clock():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return perf_counter()


def seconds(call, repeats=1):
    start = clock()
    for _ in range(repeats):
        call()
    return (clock() - start) / repeats


@pytest.fixture(scope="session")
def mini(request, tmp_path_factory):
    """visdrone-mini's shards at 768 px and quality 75. MCG_SHARDS names some that are packed."""
    if "MCG_SHARDS" in os.environ:
        return Path(os.environ["MCG_SHARDS"])
    source = request.getfixturevalue("real_data") / "visdrone-mini"
    return pack(source, tmp_path_factory.mktemp("shards"), max_side=768, quality=75).path


@pytest.fixture
def race(benchmark, request):
    """race(ours, peers, floor) returns the best peer's median time over ours.

    `ours` and each value of the dict `peers` take no arguments. They run in turns, so that all meet
    the same load and clock speed. The first call of each, which may compile, is not timed.
    """
    keep_freed_memory()  # as the commands do. The peers gain from it too.

    def run(ours, peers, floor):
        for call in (ours, *peers.values()):
            call()
        if request.config.getoption("--compile-only"):
            pytest.skip("compiled")
        first = {call: seconds(call) for call in (ours, *peers.values())}
        repeats = {call: max(1, int(SAMPLE_SECONDS / time)) for call, time in first.items()}
        turn = sum(first[call] * repeats[call] for call in first)
        samples = {call: [] for call in first}

        def time(*calls):
            for call in calls:
                samples[call].append(seconds(call, repeats[call]))

        rounds = min(max(int(RACE_SECONDS / turn), 5), 50)
        benchmark.group = "races (a round may hold several calls)"
        benchmark.pedantic(time, (ours,), setup=lambda: time(*peers.values()), rounds=rounds)
        times = {name: median(samples[call]) for name, call in peers.items()}
        best, own = min(times, key=times.get), median(samples[ours])
        ratio = times[best] / own
        benchmark.extra_info.update(
            calls_per_round=repeats[ours], ours=own, peers=times, ratio=ratio, floor=floor
        )
        if request.node.get_closest_marker("gpu"):
            benchmark.extra_info["profile"] = kernel_profile(ours)
        row = request.node.name, own, best, times[best], ratio, floor
        request.config.stash.setdefault(RESULTS, []).append(row)
        assert ratio >= floor, f"{ratio:.2f}× the speed of {best}, under the floor of {floor}×"
        return ratio

    return run


def pytest_terminal_summary(terminalreporter, config):
    if rows := config.stash.get(RESULTS, []):
        width = max(len(row[0]) for row in rows)
        terminalreporter.section("ours against the best peer")
        terminalreporter.line(f"{'':{width}}   ours, ms   peer, ms   ratio   floor  best peer")
        for name, own, peer, time, ratio, floor in rows:
            figures = f"{1e3 * own:10.3f} {1e3 * time:10.3f} {ratio:6.2f}× {floor:6.2f}×"
            terminalreporter.line(f"{name:{width}} {figures}  {peer}", red=ratio < floor)
