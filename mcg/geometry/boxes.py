"""Conversions between box formats, on arrays. Imports no torch."""

import numpy as np
from numpy.typing import NDArray


def xyxy_to_xywh(xyxy: NDArray[np.floating]) -> NDArray[np.float64]:
    xywh = np.array(xyxy, dtype=np.float64).reshape(-1, 4)
    # Rounding recovers the width that a file gave: (220.97 + 21.5) - 220.97 is not 21.5, and the
    # difference decides exact ties with a threshold.
    xywh[:, 2:] = np.round(xywh[:, 2:] - xywh[:, :2], 9)
    return xywh


def xywh_to_xyxy(xywh: NDArray[np.float64]) -> NDArray[np.float64]:
    return np.hstack([xywh[:, :2], xywh[:, :2] + xywh[:, 2:]])
