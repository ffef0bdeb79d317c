"""Weights & Biases, set up by its own WANDB_* variables."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import Image

from mcg.runtime.extras import needs_extra

os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
with needs_extra("wandb"):
    from wandb import Image as Picture
    from wandb import Settings, init

ID_FILE = "wandb-id.txt"


class WeightsAndBiases:
    def start(self, run: Path, settings: Mapping[str, Any], step: int) -> None:
        file = run / ID_FILE
        self.run = init(
            project=os.environ.get("WANDB_PROJECT", "mcg"),
            name=os.environ.get("WANDB_NAME", run.resolve().name),
            id=file.read_text().strip() if step and file.exists() else None,
            resume="allow",
            reinit="create_new",
            dir=run,
            # By default it uploads the command line, where a URL may hold a password.
            settings=Settings(x_disable_meta=True, console="off", disable_git=True),
        )
        file.write_text(self.run.id + "\n")
        self.run.config.update(dict(settings), allow_val_change=True)
        # Its own steps cannot go back, as ours do after a crash.
        self.run.define_metric("*", step_metric="step")

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        self.run.log({"step": step, **values})

    def images(self, step: int, images: Mapping[str, Image.Image]) -> None:
        pictures = {name: Picture(image, file_type="jpg") for name, image in images.items()}
        self.run.log({"step": step, **pictures})

    def close(self, failed: bool) -> None:
        self.run.finish(exit_code=int(failed))
