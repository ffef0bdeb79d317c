"""`race` times our code beside its peers, and fails when our lead drops below a floor."""

from statistics import median
from time import perf_counter

import pytest
import torch

from mcg.allocator import keep_freed_memory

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
