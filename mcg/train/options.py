"""How a run is carried out. Unlike the recipe, these may change when it resumes."""

from dataclasses import dataclass

from mcg.errors import UserError


@dataclass(frozen=True)
class Options:
    device: str | None = None
    """cpu or cuda. By default a GPU if there is one."""
    micro_batch: int | None = None
    """Images that one rank holds in memory at once. Gradients accumulate up to --batch."""
    workers: int | None = None
    """Loader processes for each rank. By default up to 8 on a GPU, and none on the CPU."""
    compile: bool = False
    """Compile the backbone and neck. The first run takes minutes to start; later ones are cached."""
    eager: bool = False
    """Do not replay steps from CUDA graphs."""
    validations: int = 10
    """How often the run is scored, though at most once an epoch, and always at its end."""
    checkpoint_minutes: float = 5
    """The longest time between checkpoints."""
    log_every: int = 10
    """Steps between log lines."""
    stop_at: int | None = None
    """Save and stop once the run has this many steps. The command without it goes on."""

    def __post_init__(self) -> None:
        for name in (
            "micro_batch",
            "workers",
            "validations",
            "checkpoint_minutes",
            "log_every",
            "stop_at",
        ):
            value, least = (
                getattr(self, name),
                0 if name in ("workers", "checkpoint_minutes") else 1,
            )
            if value is not None and not value >= least:
                raise UserError(f"--{name.replace('_', '-')} {value}: give {least} or more.")
