import numpy as np
import pytest
from PIL import Image

from mcg.data.scenes import CLASSES, scene
from mcg.geometry.size import Size
from mcg.model.weights import Weights
from tests.infer.stand_in import StandIn, exact_weights
from tests.model.helpers import trained_like


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "best.safetensors"
    Weights(trained_like("mcg-nano", classes=3), Size(64, 96), CLASSES, (3, 7, 90), 0.0).save(path)
    return path


@pytest.fixture
def photo():
    return scene(np.random.default_rng(0))[0].resize((300, 170), Image.Resampling.BICUBIC)


@pytest.fixture
def exact(monkeypatch, tmp_path):
    """Writes a weights file, which commands then run as the stand-in."""
    monkeypatch.setattr("mcg.infer.detector.Runner", lambda *_: StandIn(300))

    def save(**card):
        exact_weights(**card).save(tmp_path / "exact.safetensors")
        return tmp_path / "exact.safetensors"

    return save
