"""Overlap of cxcywh boxes. Arguments broadcast, so one function serves pairs and tables."""

import torch
from torch import Tensor

_TINY = 1e-12  # far below the area of one pixel


def cxcywh_to_xyxy(cxcywh: Tensor) -> Tensor:
    centre, size = cxcywh.chunk(2, -1)
    return torch.cat([centre - size / 2, centre + size / 2], -1)


def xyxy_to_cxcywh(xyxy: Tensor) -> Tensor:
    low, high = xyxy.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    a_xyxy, b_xyxy = cxcywh_to_xyxy(a), cxcywh_to_xyxy(b)

    def spans(axis: int) -> tuple[Tensor, Tensor]:
        """Lengths of the overlap and of the hull."""
        lows, highs = ((a_xyxy[..., i], b_xyxy[..., i]) for i in (axis, axis + 2))
        overlap = (torch.minimum(*highs) - torch.maximum(*lows)).clamp(min=0)
        return overlap, torch.maximum(*highs) - torch.minimum(*lows)

    (overlap_x, hull_x), (overlap_y, hull_y) = spans(0), spans(1)
    overlap, hull = overlap_x * overlap_y, (hull_x * hull_y).clamp(min=_TINY)
    union = (a[..., 2] * a[..., 3] + b[..., 2] * b[..., 3] - overlap).clamp(min=_TINY)
    return overlap / union, overlap / union - 1 + union / hull
