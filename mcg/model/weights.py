"""The weights file: a model with everything that is needed to use it."""

from dataclasses import asdict, dataclass
from pathlib import Path

import torch

from mcg.errors import UserError
from mcg.model.config import ModelConfig, Size
from mcg.model.rtdetr import RTDETR
from mcg.tensor_file import TensorFormat

FORMAT = TensorFormat("weights", version=1)
BEST, LAST = "best.safetensors", "last.safetensors"


@dataclass(frozen=True)
class Weights:
    model: RTDETR
    size: Size
    class_names: tuple[str, ...]
    class_ids: tuple[int, ...]  # as the training data numbered them
    threshold: float = 0.5  # the score of best F1 in validation

    def save(self, path: Path) -> None:
        header = {
            "model": asdict(self.model.config),
            "size": asdict(self.size),
            "class_names": self.class_names,
            "class_ids": self.class_ids,
            "threshold": self.threshold,
        }
        FORMAT.write(path, self.model.state_dict(), header)

    @staticmethod
    def load(path: Path | str) -> "Weights":
        """Read a weights file, or a run folder's best weights."""
        path = find_weights(Path(path).expanduser())
        state, header = FORMAT.read(path)
        config = ModelConfig(**header["model"] | {"depths": tuple(header["model"]["depths"])})
        with torch.random.fork_rng([]):  # loading must not move the caller's random numbers
            model = RTDETR(config).eval()
        model.load_state_dict(state)
        names, ids = tuple(header["class_names"]), tuple(header["class_ids"])
        return Weights(model, Size(**header["size"]), names, ids, header["threshold"])


def find_weights(path: Path) -> Path:
    for candidate in (path, path / BEST, path / LAST):
        if candidate.is_file():
            return candidate
    raise UserError(f"{path}: no weights here. Name a run folder or a .safetensors file from one.")
