"""Exact Hungarian matching of a batch of padded problems, without leaving the device."""

import torch
from torch import Tensor

from mcg.ops import native
from mcg.ops.native import kernels
from mcg.ops.registry import operator

WORST = 1e9  # stands in for NaN and infinite costs, as in the kernel


def assign(cost: Tensor, count: Tensor) -> Tensor:
    """Each query's object, or -1, in a cheapest one-to-one matching: (problems, queries).

    Args:
        cost: (problems, objects, queries). There may be more objects than queries.
        count: (problems,) int64. The objects after this many are padding.
    """
    if count.shape != cost.shape[:1]:
        raise RuntimeError(
            f"assign: expected shape ({len(cost)},) of count, not {tuple(count.shape)}"
        )
    cost = native.real(cost.detach()).contiguous()
    return (solve if native.has_kernel(cost) else assign_reference)(cost, count.contiguous())


def assign_reference(cost: Tensor, count: Tensor) -> Tensor:
    from scipy.optimize import linear_sum_assignment  # slow to import, and rarely needed

    bounded = cost.nan_to_num(WORST).clamp(-WORST, WORST).cpu()
    matched = torch.full((len(cost), cost.shape[2]), -1)
    for problem, present in enumerate(count.tolist()):
        objects, queries = linear_sum_assignment(bounded[problem, : max(present, 0)])
        matched[problem, queries] = torch.from_numpy(objects)
    return matched.to(cost.device)


@operator("assign")
def solve(cost: Tensor, count: Tensor) -> Tensor:
    matched, side = _empty_matches(cost, count), max(cost.shape[1:])
    duals = cost.new_empty(len(cost), 3, side, dtype=torch.float64)
    links = cost.new_empty(len(cost), 4, side, dtype=torch.int32)
    kernels.assign(cost, count, duals, links, matched)
    return matched


@torch.library.register_fake(solve)
def _empty_matches(cost: Tensor, count: Tensor) -> Tensor:
    return count.new_empty(cost.shape[0], cost.shape[2])


@operator("match_queries")
def match_queries(
    logits: Tensor,
    cxcywh: Tensor,
    labels: Tensor,
    true_cxcywh: Tensor,
    count: Tensor,
    queries: int,
    weights: list[float],
) -> Tensor:
    """`assign` on the cost of `mcg.loss.matching`, for the first `queries`: (stages, B, queries).

    `logits` and `cxcywh` are (stages, B, Q, ...), and `weights` are the class, L1 and GIoU costs'.
    """
    cost = logits.new_empty(logits.shape[0] * logits.shape[1], labels.shape[1], queries)
    predicted = logits.flatten(0, 1), cxcywh.flatten(0, 1)
    kernels.matching_cost(*predicted, labels, true_cxcywh, count, weights, cost)
    return solve(cost, count).unflatten(0, logits.shape[:2])


@torch.library.register_fake(match_queries)
def _(
    logits: Tensor,
    cxcywh: Tensor,
    labels: Tensor,
    true_cxcywh: Tensor,
    count: Tensor,
    queries: int,
    weights: list[float],
) -> Tensor:
    return count.new_empty(*logits.shape[:2], queries)
