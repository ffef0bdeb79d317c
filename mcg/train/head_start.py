"""What a run takes from earlier weights."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from mcg.errors import UserError
from mcg.model.config import ModelConfig, as_variant
from mcg.model.hub import locate
from mcg.model.pretrained import start_from
from mcg.model.rtdetr import RTDETR
from mcg.model.timm_backbone import TimmBackbone
from mcg.model.transformers_checkpoint import is_checkpoint
from mcg.model.weights import read_weights
from mcg.runtime.console import notice
from mcg.train.recipe import AUTO, Recipe


def inherited(recipe: Recipe) -> Recipe:
    """`recipe`, with the model, size and queries of its `init` wherever it names none.

    A transformers checkpoint gives its backbone and encoder to our neck. The size that suited its
    photos says nothing about this data, so that is left to be chosen.
    """
    if not recipe.init:
        return recipe.changed({"model": "mcg"}) if recipe.model == AUTO else recipe
    _, config, card = read_weights(recipe.init, exact=False)
    changes: dict[str, Any] = {}
    if is_checkpoint(locate(recipe.init)):
        config = replace(config.with_our_neck(), norm_eps=ModelConfig.norm_eps)
    else:
        changes["queries"] = recipe.queries or config.queries
        if recipe.size == AUTO:
            native = recipe.augmentation.native or card.native
            changes |= {"size": str(card.size), "augmentation": {"native": native}}
    if recipe.model == AUTO:
        name, differences = as_variant(replace(config, backbone=None))
        changes |= {
            "model": name,
            "architecture": differences | recipe.architecture,
            "backbone": recipe.backbone or config.backbone,
        }
    return recipe.changed(changes)


def freeze(model: RTDETR, parts: Sequence[str]) -> None:
    """Stop training the modules of these names, such as `backbone` or `backbone.stages.0`."""
    modules = dict(model.named_modules())
    for part in parts:
        if not part or part not in modules:
            choices = ", ".join(name for name, _ in model.named_children())
            raise UserError(f"--freeze {part}: no such part. Name {choices} or a module in one.")
        modules[part].requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise UserError("--freeze leaves nothing to train.")


def load_first_weights(model: RTDETR, recipe: Recipe, class_names: Sequence[str]) -> None:
    if recipe.init:
        notice(start_from(model, recipe.init, class_names))
        return
    pretrained = ("backbone.",) if model.config.backbone else ()
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad and not name.startswith(pretrained):
            raise UserError(f"--freeze would keep {name} at random values. Give --init too.")
    if isinstance(model.backbone, TimmBackbone):
        model.backbone.load_pretrained()
        notice(f"The backbone starts from the weights of {model.config.backbone}.")
