"""Where a run's metrics and pictures go, besides its log.jsonl."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol

from mcg.errors import UserError

if TYPE_CHECKING:
    from PIL import Image

LoggerName = Literal["mlflow", "wandb"]


class Logger(Protocol):
    """Follows a run. Only the first rank calls it."""

    def start(self, run: Path, settings: Mapping[str, Any], step: int) -> None:
        """A job begins in the folder `run`. `step` is 0 unless it resumes."""

    def metrics(self, step: int, values: Mapping[str, float]) -> None:
        """Losses and speed every few steps, and AP, overall and by class, at each validation."""

    def images(self, step: int, images: Mapping[str, "Image.Image"]) -> None:
        """A few validation images with their detections drawn, the same ones each time."""

    def close(self, failed: bool) -> None:
        """The job ends: it has finished, was told to stop, or `failed`."""


def named_logger(name: LoggerName) -> Logger:
    """Raises a `UserError` if its extra is not installed."""
    if name == "mlflow":
        from mcg.train.loggers.mlflow import MLflow

        return MLflow()
    if name == "wandb":
        from mcg.train.loggers.wandb import WeightsAndBiases

        return WeightsAndBiases()
    raise UserError(f"no logger {name!r}. Choose mlflow or wandb.")
