"""How a run is carried out. Unlike the recipe, these may change when it resumes."""

from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from mcg.errors import UserError
from mcg.runtime.extras import missing_extra
from mcg.train.loggers import LoggerName

_LEAST = {
    "micro_batch": 1,
    "workers": 0,
    "validations": 1,
    "checkpoint_minutes": 0,
    "log_every": 1,
    "stop_at": 1,
}


@dataclass(frozen=True)
class Options:
    device: str | None = None
    """cpu or cuda. By default a GPU if there is one."""
    engine: Literal["ddp", "deepspeed"] = "ddp"
    """How ranks share an update: torch's DistributedDataParallel, or DeepSpeed's ZeRO."""
    zero: Literal[1, 2] = 1
    """DeepSpeed's stage: 1 splits the optimiser's state over the ranks, 2 the gradients too."""
    sync_norm: Literal["auto", "on", "off"] = "auto"
    """Batch norm over all ranks. `auto` is on when a rank holds fewer than 8 images at once."""
    micro_batch: int | None = None
    """Images in one pass; by default what fits in memory. Gradients accumulate up to --batch."""
    workers: int | None = None
    """Loader processes for each rank. By default up to 12 on a GPU, and none on the CPU."""
    cache: Path | None = None
    """A local folder that keeps the shards of a --data URL, so that each is fetched once."""
    compile: bool = False
    """Use torch.compile, which takes minutes at first. Long runs on a GPU do so by default."""
    no_compile: bool = False
    """Do not use torch.compile, however long the run."""
    eager: bool = False
    """Do not replay steps from CUDA graphs, nor compile unless asked to."""
    validations: int = 10
    """How often the run is scored, though at most once an epoch, and always at its end."""
    checkpoint_minutes: float = 5
    """The longest time between checkpoints."""
    log_every: int = 10
    """Steps between log lines."""
    logger: tuple[LoggerName, ...] = ()
    """Also log to MLflow or Weights & Biases. TensorBoard's files are always written."""
    stop_at: int | None = None
    """Save and stop once the run has this many steps. The command without it goes on."""

    def check(self) -> None:
        if self.compile and self.no_compile:
            raise UserError("give --compile or --no-compile, not both.")
        if self.engine == "deepspeed" and find_spec("deepspeed") is None:
            raise missing_extra("deepspeed")
        for name, least in _LEAST.items():
            value = getattr(self, name)
            if value is not None and not value >= least:
                raise UserError(f"--{name.replace('_', '-')} {value}: give {least} or more.")
