"""What both pipelines share. Every stage is skipped once it is done, so a rerun resumes."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from mcg.cli import parse, plain_errors
from mcg.data.download import MIRROR, download_visdrone
from mcg.data.shards.pack import pack
from mcg.train.distributed.voice import one_voice
from mcg.train.distributed.world import join_world
from mcg.train.job import train
from mcg.train.options import Options
from mcg.train.recipe import load_recipe


@dataclass(frozen=True)
class Job:
    out: Path
    """The folder for the data, the runs and the results."""
    data: str | None = None
    """VisDrone, if you have it. Otherwise it is downloaded."""
    mirror: str = MIRROR
    """Where to download it from."""
    recipe: str = "paper"
    """paper, fast or a YAML file."""
    runtime: Options = field(default_factory=Options)

    @property
    def shards(self) -> Path:
        return self.out / "shards"

    def train(self, models: list[str]) -> bool:
        """Train each model in `out / model`. True on the one rank that should go on to report."""
        recipes = [load_recipe(self.recipe, model=model) for model in models]
        with one_voice(), join_world(self.runtime.device) as world:
            world.on_leader(self._pack)
        runs = (train(self.shards, self.out / one.model, one, self.runtime) for one in recipes)
        return all(runs) and world.leader

    def _pack(self) -> None:
        if not self.shards.exists():
            pack(self.data or download_visdrone(self.out / "visdrone", self.mirror), self.shards)


def main(pipeline: Callable[[Job], None]) -> None:
    with plain_errors(Path(sys.argv[0]).name):
        pipeline(parse(Job, description=pipeline.__doc__))
