"""TensorBoard's event files, in the run's folder."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.tensorboard import SummaryWriter


class TensorBoard:
    def start(self, run: Path, settings: Mapping[str, Any], step: int) -> None:
        # TensorBoard hides what earlier jobs logged from the purged step on.
        self.writer = SummaryWriter(run / "tensorboard", purge_step=step + 1)

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        for name, value in values.items():
            self.writer.add_scalar(name, value, step)
        self.writer.flush()

    def images(self, step: int, images: Mapping[str, Image.Image]) -> None:
        for name, image in images.items():
            self.writer.add_image(name, np.array(image), step, dataformats="HWC")

    def close(self, failed: bool) -> None:
        self.writer.close()
