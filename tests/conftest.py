import signal
from pathlib import Path

import pytest
import torch

from mcg.cli import main

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


def pytest_addoption(parser):
    parser.addoption("--benchmark", action="store_true", help="run the benchmarks, not the tests")
    parser.addoption("--compile-only", action="store_true", help="only fill the compiler's cache")


def pytest_collection_modifyitems(config, items):
    for item in items:
        mark = item.get_closest_marker("gpu")
        if mark and (count := mark.kwargs.get("count", 1)) > torch.cuda.device_count():
            item.add_marker(pytest.mark.skip(reason=f"needs {count} GPU(s)"))
    timed = [item for item in items if "benchmarks" in item.path.parts]
    if config.getoption("--benchmark"):
        config.hook.pytest_deselected(items=[item for item in items if item not in timed])
        items[:] = timed
    else:
        for item in timed:
            item.add_marker(pytest.mark.skip(reason="benchmarks run with --benchmark"))


@pytest.fixture(scope="session")
def real_data():
    """Real VisDrone files, which their licence keeps out of this repository."""
    if not SHARED_DATA.is_dir():
        pytest.skip("no real VisDrone data beside the checkout")
    return SHARED_DATA


@pytest.fixture
def ctrl_c():
    """Python's usual handler, which a shell's background job does not get."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def cli(capsys):
    """Run `mcg ...` in this process; returns (status, stdout, stderr)."""

    def run(*arguments):
        try:
            main([str(argument) for argument in arguments])
            status = 0
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run
