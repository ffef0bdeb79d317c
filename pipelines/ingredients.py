"""What each ingredient of the recipe is worth, from one command."""

from pathlib import Path
from typing import Any

import mcg
from mcg.cli import parse, plain_errors
from mcg.train.options import Options
from mcg.train.recipe import load_recipe

CHANGES: dict[str, dict[str, Any]] = {
    "recipe": {},
    "no-mixing": {"augmentation": {"mosaic": 0, "mixup": 0}},
    "no-mixup": {"augmentation": {"mixup": 0}},
    "no-rare": {"augmentation": {"rare": 0}},
    "copy-paste": {"augmentation": {"copy_paste": 0.5}},
    "relative-l1": {"loss": {"weights": {"relative_l1": 2}}},
    "no-skip-ignored": {"loss": {"skip_ignored": False}},
    "another-seed": {"seed": 1},
}


def ingredients(
    data: str,
    out: Path,
    recipe: str = "fast",
    init: str | None = None,
    steps: int | None = None,
    only: tuple[str, ...] = (),
) -> None:
    """Train once for each change to a recipe, and print the scores. A rerun resumes.

    Args:
        data: A data set or shards.
        out: The folder for the runs.
        recipe: fast, paper or a YAML file.
        init: Weights that every run starts from.
        steps: Each run's length, in place of the recipe's.
        only: The names of the changes to try. By default all.
    """
    base = load_recipe(recipe, init=init, steps=steps)
    for name, change in CHANGES.items():
        if name in (only or CHANGES):
            run = mcg.fit(data, out / name, recipe=base, options=Options(validations=1), **change)
            print(
                f"{name:16} AP {run.scores['AP']:5.2f}  AP50 {run.scores['AP50']:5.2f}", flush=True
            )


if __name__ == "__main__":
    with plain_errors("ingredients.py"):
        parse(ingredients)
