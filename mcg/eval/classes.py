"""Relate a detector's classes to a data set's by name, since their order and ids may differ."""

from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from mcg.data.sample import Sample
from mcg.detections.classes import Classes, match_names
from mcg.errors import UserError
from mcg.runtime.console import notice


def positions_in(classes: Classes, own: Classes) -> NDArray[np.int64]:
    """The position in `classes` of each of a detector's `own` classes, or -1."""
    return np.array(match_names(own.names, classes.names), np.int64)


def check_classes(source: str, own: Classes, classes: Classes, samples: Iterable[Sample]) -> None:
    """Refuse a detector that lacks a labelled class: a zero for it would hide a renamed one."""
    positions = positions_in(classes, own)
    labelled = {label for sample in samples for label in sample.labels.tolist()}
    if lacking := [classes.names[label] for label in sorted(labelled - set(positions.tolist()))]:
        shared = [classes.names[label] for label in sorted(set(positions.tolist()) - {-1})]
        example = ",".join(shared) or f"{own.names[0]}={lacking[0]}"
        raise UserError(
            f"{source}: has no class named {', '.join(map(repr, lacking))}, which the data holds. "
            f"Its classes are {', '.join(map(repr, own.names))}. Classes are matched by name: "
            f"give --classes to choose or rename them, as in --classes '{example}'."
        )
    if extra := [name for name, i in zip(own.names, positions, strict=True) if i < 0]:
        notice(f"{source}: not scored, as the data has no such class: {', '.join(extra)}.")
