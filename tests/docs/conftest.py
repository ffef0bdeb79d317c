import pytest

from mcg.train.recipe import RECIPES
from tests.api.settings import NANO
from tests.train.runs import write_tiny_data


@pytest.fixture(scope="session")
def data(tmp_path_factory):
    return write_tiny_data(tmp_path_factory.mktemp("tiny"))


@pytest.fixture
def folder(data, tmp_path, monkeypatch):
    """A reader's folder, in which the default recipe is tiny."""
    tiny = {name: value for name, value in NANO.items() if name != "device"}
    tiny |= {"decoder_layers": 1, "depths": [1] * 4, "cascaded_attention": False}  # quick to export
    monkeypatch.setitem(RECIPES, "fast", RECIPES["fast"].changed(tiny))
    (tmp_path / "DATA").symlink_to(data / "shards")
    return tmp_path
