import numpy as np
import pytest
from PIL import Image

from mcg.data.scenes import CLASSES, scene
from mcg.model.config import Size
from mcg.model.weights import Weights
from tests.model.helpers import trained_like


@pytest.fixture(scope="session")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("run") / "best.safetensors"
    Weights(trained_like("mcg-nano", classes=3), Size(64, 96), CLASSES, (3, 7, 90), 0.0).save(path)
    return path


@pytest.fixture
def photo():
    return scene(np.random.default_rng(0))[0].resize((300, 170), Image.Resampling.BICUBIC)
