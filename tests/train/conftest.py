from functools import cache

import pytest

from tests.train.runs import Run, write_tiny_data


@pytest.fixture(scope="session")
def tiny_data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def run(tiny_data, tmp_path):
    return Run(tiny_data / "shards", tmp_path / "run", tiny_data / "recipe.yaml")


@pytest.fixture(scope="session")
def unbroken(tiny_data, tmp_path_factory):
    """The finished run that an interrupted one must equal. Do not change its folder."""

    @cache
    def finished(*options, ranks=1):
        run = Run(tiny_data / "shards", tmp_path_factory.mktemp("run"), tiny_data / "recipe.yaml")
        run.train(*options, ranks=ranks).succeeded()
        return run

    return finished
