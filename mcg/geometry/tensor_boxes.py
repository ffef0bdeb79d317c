"""Overlap of cxcywh boxes. Arguments broadcast, so one function serves pairs and tables."""

import torch
from torch import Tensor

_TINY = 1e-12  # far below the area of one pixel


def cxcywh_to_xyxy(cxcywh: Tensor) -> Tensor:
    centre, size = cxcywh.chunk(2, -1)
    return torch.cat([centre.sub(size, alpha=0.5), centre.add(size, alpha=0.5)], -1)


def xyxy_to_cxcywh(xyxy: Tensor) -> Tensor:
    low, high = xyxy.chunk(2, -1)
    return torch.cat([(low + high) / 2, high - low], -1)


def iou_and_giou(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    (a_centre, a_size), (b_centre, b_size) = a.chunk(2, -1), b.chunk(2, -1)
    # On each axis, the overlap and the hull lie equally far either side of the mean size.
    mean = (a_size + b_size) / 2
    apart = torch.maximum((a_centre - b_centre).abs(), (a_size - mean).abs())
    sides = torch.stack(
        [(mean - apart).relu(), mean + apart, *torch.broadcast_tensors(a_size, b_size)]
    )
    overlap, hull, a_area, b_area = torch.mul(*sides.unbind(-1))
    union = (a_area + b_area - overlap).clamp(min=_TINY)
    iou = overlap / union
    return iou, iou - 1 + union / hull.clamp(min=_TINY)
