"""The settings of the loss. Imports no torch."""

from dataclasses import dataclass, field

from pydantic import ConfigDict, NonNegativeFloat, with_config


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class LossConfig:
    """The `loss` part of a recipe."""

    weights: dict[str, NonNegativeFloat] = field(
        default_factory=lambda: {"class": 1.0, "l1": 5.0, "giou": 2.0}
    )
    """Each term's weight, by its name in `mcg.loss.terms.TERMS` or as `module.function`."""
    alpha: NonNegativeFloat = 0.75
    """The varifocal loss's weight of negatives."""
    gamma: NonNegativeFloat = 2.0
    """The power of the score by which it discounts easy negatives."""
    skip_ignored: bool = True
    """Leave out a query that has no object and whose centre lies in an ignored region."""
    class_cost: NonNegativeFloat = 2.0
    """The focal loss's weight in the matching cost."""
    l1_cost: NonNegativeFloat = 5.0
    """The L1 distance's weight in the matching cost."""
    giou_cost: NonNegativeFloat = 2.0
    """GIoU's weight in the matching cost."""
