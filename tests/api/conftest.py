import pytest

import mcg
from tests.api.settings import NANO
from tests.train.runs import write_tiny_data


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("tiny")) / "raw"


@pytest.fixture(scope="session")
def first(data, tmp_path_factory):
    """A finished run. Do not change its folder."""
    return mcg.fit(data, tmp_path_factory.mktemp("first"), steps=3, **NANO)
