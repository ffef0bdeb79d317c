"""The terms of the loss. Each maps `Matches` to one loss for each query: (stages, B, Q)."""

from collections.abc import Callable
from pkgutil import resolve_name
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from mcg.data.batches import Targets
from mcg.errors import UserError
from mcg.loss.config import LossConfig

SIZE_FLOOR = 0.01  # of the input, since the labels of a few pixels are themselves inexact


class Matches(NamedTuple):
    """Every stage's queries, the denoising ones included, beside the objects they must find."""

    logits: Tensor
    """(stages, B, Q, classes)"""
    cxcywh: Tensor
    """(stages, B, Q, 4), as fractions of the input."""
    found: Tensor
    """(stages, B, Q): whether a query has an object. If not, its true box means nothing."""
    true_labels: Tensor
    """(stages, B, Q), with -1 for a query without an object."""
    true_cxcywh: Tensor
    """(stages, B, Q, 4)"""
    iou: Tensor
    """(stages, B, Q), between the two boxes."""
    giou: Tensor
    """(stages, B, Q)"""
    targets: Targets
    """All of the batch's labels."""
    config: LossConfig
    """The recipe's settings."""


Term = Callable[[Matches], Tensor]


def varifocal(matches: Matches) -> Tensor:
    logits, config = matches.logits, matches.config
    is_true = matches.true_labels[..., None] == torch.arange(logits.shape[3], device=logits.device)
    quality = matches.iou.detach()[..., None] * is_true
    weight = quality.where(is_true, config.alpha * logits.detach().sigmoid() ** config.gamma)
    losses = F.binary_cross_entropy_with_logits(logits, quality, weight, reduction="none").sum(3)
    return losses * (matches.found | ~_in_ignored(matches)) if config.skip_ignored else losses


def _in_ignored(matches: Matches) -> Tensor:
    centres, regions = matches.cxcywh[..., None, :2], matches.targets.ignored[:, None]
    return ((regions[..., :2] < centres) & (centres < regions[..., 2:])).all(4).any(3)


def l1(matches: Matches) -> Tensor:
    return (matches.cxcywh - matches.true_cxcywh).abs().sum(3) * matches.found


def relative_l1(matches: Matches) -> Tensor:
    """L1 as a fraction of the object's size, so that a small object counts as much as a large one.

    The logarithm keeps a far-off match of a tiny object from taking over the gradient.
    """
    return (l1(matches) / (matches.true_cxcywh[..., 2:].sum(3) + SIZE_FLOOR)).log1p()


def giou(matches: Matches) -> Tensor:
    return (1 - matches.giou) * matches.found


TERMS: dict[str, Term] = {"class": varifocal, "l1": l1, "relative_l1": relative_l1, "giou": giou}


def find_term(name: str) -> Term:
    if name in TERMS:
        return TERMS[name]
    advice = f"Choose from {', '.join(TERMS)}, or name a function of yours as module.function."
    if "." not in name:
        raise UserError(f"no loss term {name!r}. {advice}")
    try:
        term: Term = resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"no loss term {name!r} ({error}). {advice}") from None
    return term
