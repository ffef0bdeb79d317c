"""What training shows the network, recorded so that prediction can show it the same."""

from typing import Any

import numpy as np

from mcg.data.split import Split

COMMON = 0.95  # of the images, so that a few odd ones decide nothing
MARGIN = 1.25  # over the largest object in the sample


def shown(split: Split, native: bool) -> dict[str, Any]:
    """Fields of the weights' card."""
    aspects, largest = [], 0.0
    for sample, _ in split.previews:
        aspects.append(sample.width / sample.height)
        longest = (sample.xyxy[:, 2:] - sample.xyxy[:, :2]).max(initial=0)
        largest = max(largest, float(longest) / max(sample.width, sample.height))
    sides = [*split.long_sides.elements()] or [0]
    usual, common, longest = np.quantile(sides, [0.5, COMMON, 1], method="lower").tolist()
    return {
        "native": native,
        "metres_per_pixel": sample.metres_per_pixel,  # the same for all the chips of a data set
        "usual_side": usual,
        "common_side": common,
        "longest_side": longest,
        "aspects": tuple(
            np.quantile(aspects, [1 - COMMON, 0.5, COMMON], method="nearest").tolist()
        ),
        "largest_object": MARGIN * largest or None,
    }
