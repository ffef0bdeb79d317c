"""What a release stored must open in every later one.

The archive holds a run that 0.1.0 stopped after two steps, its shards, and the boxes that 0.1.0
found with its weights. The tensors repeat a short pattern, so that they compress.
"""

import json
import shutil
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pytest
import torch

from mcg import Detector
from mcg.data.dataset import open_dataset
from mcg.train.checkpoints import load_checkpoint
from mcg.train.log import read_log
from mcg.train.trainer import Trainer


@pytest.fixture
def stored(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("run-0.1.0.tar.xz"), tmp_path)
    return tmp_path


def test_weights_give_the_same_boxes(stored):
    image = open_dataset(stored / "shards").split("val")[0].image
    found = Detector.load(stored / "run", device="cpu", nms_iou=1)(image, threshold=0).to_numpy()
    expected = np.array(json.loads((stored / "found.json").read_text()))
    differences = abs(found[:, None] - expected) * (1, 1, 1, 1, 100, 1)
    assert found.shape == expected.shape
    assert (differences.max(2).min(0) < 0.05).mean() > 0.9  # rounding decides near ties


def test_a_run_resumes_with_every_tensor(cli, stored):
    expected, _ = load_checkpoint(stored / "run/checkpoints/step-000000002.safetensors")
    step = Trainer.step

    def checked(trainer, *arguments):
        torch.testing.assert_close(trainer.state_dict(), expected, rtol=0, atol=0)
        return step(trainer, *arguments)

    run = "--data", stored / "shards", "--out", stored / "run", "--device", "cpu"
    with patch.object(Trainer, "step", autospec=True, side_effect=checked) as steps:
        status, *_ = cli(
            "train", *run, "--model", "mcg-nano", "--size", 64, "--batch", 2, "--steps", 3
        )
    assert (status, steps.call_count, read_log(stored / "run")[-1]["step"]) == (0, 1, 3)
