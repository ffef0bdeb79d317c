"""Muon's update: each matrix's momentum, with its singular values brought near 1."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from mcg.ops import native

MOMENTUM = 0.95
SMALLEST_SIDE = 32
# Multiply-adds that a GPU does in the time of one more launch. A CPU pays for each.
LAUNCH = 10**9


def orthogonalize(x: Tensor) -> Tensor:
    """Five Newton-Schulz steps on (N, rows, columns), whose rows are the shorter side.

    Each multiplies x by a polynomial of its Gram matrix, so the steps can run on that smaller
    matrix alone. Two at a time at most: with three, bfloat16's errors can grow without bound.
    """
    for steps in (2, 2, 1):
        gram = x @ x.mT
        total = factor = _polynomial(gram)
        for _ in range(steps - 1):
            gram = factor @ gram @ factor
            factor = _polynomial(gram)
            total = factor @ total
        x = total @ x
    return x


def _polynomial(gram: Tensor) -> Tensor:
    result = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
    result.diagonal(dim1=1, dim2=2).add_(3.4445)
    return result


class Group(NamedTuple):
    """Matrices of one shape, as (N, short side, long side) views."""

    weights: Tensor
    gradients: Tensor
    momenta: Tensor


class Muon:
    """Groups share their products in buckets, padded with zeros, which the steps leave zero."""

    def __init__(self, groups: Sequence[Group], dtype: torch.dtype) -> None:
        self.buckets: list[list[Group]] = []
        spare = LAUNCH if groups and native.on_gpu(groups[0].weights) else 0
        for group in sorted(groups, key=lambda one: _work([one]) / len(one.weights), reverse=True):
            wastes = [
                _work([*bucket, group]) - _work(bucket) - _work([group]) for bucket in self.buckets
            ]
            if wastes and min(wastes) <= spare:
                self.buckets[wastes.index(min(wastes))].append(group)
            else:
                self.buckets.append([group])
        self.inputs = [
            bucket[0].weights.new_zeros(_shape(bucket), dtype=dtype) for bucket in self.buckets
        ]

    def step(self, rate: Tensor) -> None:
        """The momenta hold this step's gradients already."""
        for bucket, x in zip(self.buckets, self.inputs, strict=True):
            for group, place in zip(bucket, _places(bucket, x), strict=True):
                torch.add(group.gradients, group.momenta, alpha=MOMENTUM, out=place)
            norms = torch.linalg.vector_norm(x, dim=2)  # by rows first, which fills a GPU
            x /= torch.linalg.vector_norm(norms, dim=1).add_(1e-12)[:, None, None]
            for group, update in zip(bucket, _places(bucket, orthogonalize(x)), strict=True):
                # This scale gives the update the size of AdamW's, so that one rate serves both.
                group.weights.addcmul_(update, rate, value=-0.2 * update.shape[2] ** 0.5)


def _shape(bucket: Sequence[Group]) -> tuple[int, int, int]:
    counts, rows, columns = zip(*(group.weights.shape for group in bucket), strict=True)
    return sum(counts), max(rows), max(columns)


def _work(bucket: Sequence[Group]) -> int:
    count, rows, columns = _shape(bucket)
    return count * rows * rows * columns


def _places(bucket: Sequence[Group], x: Tensor) -> list[Tensor]:
    parts = zip(bucket, x.split([len(group.weights) for group in bucket]), strict=True)
    return [part[:, : group.weights.shape[1], : group.weights.shape[2]] for group, part in parts]
