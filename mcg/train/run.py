"""What training leaves behind, for a program to read."""

from pathlib import Path
from typing import Any

from mcg.errors import UserError
from mcg.infer.detector import Detector
from mcg.model.weights import find_weights
from mcg.train.log import best_record, read_log
from mcg.train.run_folder import RunFolder


class Run:
    """A run's folder, read as it is at each access. `mcg.fit` returns one."""

    def __init__(self, path: Path | str) -> None:
        self.path = Path(path).expanduser()

    @property
    def finished(self) -> bool:
        """False if it is still going, or was told to stop."""
        return RunFolder(self.path).finished

    @property
    def recipe(self) -> dict[str, Any]:
        """Every setting, as the run used it."""
        if (recipe := RunFolder(self.path).begun_with) is None:
            raise UserError(f"{self.path}: holds no run that has saved a step.")
        return recipe

    @property
    def weights(self) -> Path:
        """The weights file of the best validation."""
        return find_weights(self.path)

    @property
    def scores(self) -> dict[str, Any]:
        """That validation's `step`, and its metrics in percent, such as `AP` and `AP/car`."""
        return best_record(self.path)

    @property
    def history(self) -> list[dict[str, Any]]:
        """The log: losses and speed every few steps, and each validation. Each has its `step`."""
        return read_log(self.path)

    @property
    def report(self) -> Path:
        """The page that a finished run writes."""
        return self.path / "report.html"

    def detector(self, **settings: Any) -> Detector:
        """The best weights, loaded with the `settings` of `Detector.load`."""
        return Detector.load(self.weights, **settings)

    def __repr__(self) -> str:
        best = "" if (ap := self.scores.get("AP")) is None else f", best AP {ap:.1f}"
        return f"<Run {self.path}: {'finished' if self.finished else 'unfinished'}{best}>"
