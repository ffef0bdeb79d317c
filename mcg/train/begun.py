"""A run that has begun keeps the settings that it began with. Imports no torch."""

from dataclasses import asdict
from typing import Any

from mcg.data.loading.augmentation import PLAIN
from mcg.train.recipe import AUTO, Recipe

# The defaults up to 0.2.0, by part of the recipe.
_EARLIER: dict[str, dict[str, Any]] = {
    "augmentation": asdict(PLAIN),
    "loss": {"skip_ignored": False},
}


def continued(recipe: Recipe, stored: dict[str, Any]) -> Recipe:
    """`recipe`, with the run's own value wherever the command leaves the choice to mcg.

    `stored` is the recipe in the run's record.
    """
    changes: dict[str, Any] = {} if recipe.batch_given else {"batch": stored["batch"]}
    if recipe.model == AUTO:
        changes |= {"model": stored["model"], "backbone": recipe.backbone or stored.get("backbone")}
        changes["architecture"] = stored.get("architecture", {}) | recipe.architecture
    if recipe.size == AUTO:
        changes["size"] = stored["size"]
    if recipe.size == AUTO or recipe.init:
        changes["queries"] = recipe.queries or stored["queries"]
    asked, defaults = asdict(recipe), asdict(Recipe())
    for part, earlier in _EARLIER.items():
        kept = stored.get(part, {})
        changes[part] = {
            name: value
            for name, value in earlier.items()
            if asked[part][name] == defaults[part][name] and _same(kept.get(name, value), value)
        }
    if recipe.size == AUTO and stored["augmentation"].get("native"):
        changes["augmentation"]["native"] = True
    return recipe.changed(changes)


def _same(stored: Any, value: Any) -> bool:
    """The record is JSON, in which a tuple becomes a list."""
    return bool((tuple(stored) if isinstance(stored, list) else stored) == value)
