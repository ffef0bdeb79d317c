"""Checkpoints: all that a run needs to go on."""

from dataclasses import asdict, dataclass
from pathlib import Path

from torch import Tensor

from mcg.errors import UserError
from mcg.model.weights import BEST, LAST
from mcg.runtime.console import notice
from mcg.runtime.tensor_file import DamagedFile, TensorFormat

FORMAT = TensorFormat("checkpoint", version=1)
KEPT = 2  # so that one is left if the newest is damaged


@dataclass
class Progress:
    """Batches depend on the step alone, so this is all there is to know besides the tensors."""

    step: int = 0
    seconds: float = 0.0
    share: float = 0.0  # the fraction of the run that is done; checkpoints store this name
    validated_step: int = 0
    best_ap: float | None = None
    best_step: int = 0
    streamed: bool = True  # false in a run that began under 0.2.0 or before: it keeps its order


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def save(self, state: dict[str, Tensor], progress: Progress) -> None:
        path = self.folder / f"step-{progress.step:09}.safetensors"
        FORMAT.write(path, state, asdict(progress))
        for old in self.newest_first()[KEPT:]:
            old.unlink()

    def newest_first(self) -> list[Path]:
        return sorted(self.folder.glob("step-*.safetensors"), reverse=True)

    def newest_whole(self) -> Path | None:
        files = self.newest_first()
        for path in files:
            try:
                FORMAT.read(path)
                for damaged in files[: files.index(path)]:  # or they would count as kept
                    damaged.rename(damaged.with_suffix(".damaged"))
                return path
            except DamagedFile as error:
                notice(f"{error} Trying the checkpoint before it.")
        if files:
            raise UserError(
                f"{self.folder}: no checkpoint is whole. {start_anew(self.folder.parent)}"
            )
        return None


def start_anew(run: Path) -> str:
    """Advice for a run that cannot go on."""
    trained = any((run / name).exists() for name in (BEST, LAST))
    init = f", with --init {run} to start from its weights" if trained else ""
    return f"Name another --out{init}."


def load_checkpoint(path: Path) -> tuple[dict[str, Tensor], Progress]:
    state, header = FORMAT.read(path)
    header.setdefault("streamed", False)
    header.setdefault("best_step", header["validated_step"])
    return state, Progress(**{key: header[key] for key in asdict(Progress())})
