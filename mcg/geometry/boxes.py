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


def around_rotated(xyxy: NDArray[np.float64], degrees: NDArray[np.float64]) -> NDArray[np.float64]:
    """The upright boxes around `xyxy`, once each is rotated about its centre."""
    centres, halves = (xyxy[:, :2] + xyxy[:, 2:]) / 2, (xyxy[:, 2:] - xyxy[:, :2]) / 2
    cos, sin = (np.abs(wave(np.radians(degrees)))[:, None] for wave in (np.cos, np.sin))
    halves = halves * cos + halves[:, ::-1] * sin
    # Rounded, since files give a quarter turn as 1.5707963.
    rotated = np.hstack([centres - halves, centres + halves]).round(3)
    return np.where(degrees[:, None] != 0, rotated, xyxy)
