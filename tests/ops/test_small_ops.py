"""Pooling, layer norm, window attention, sampling and the ops that only inference uses."""

import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from mcg import ops
from mcg.loss.config import LossConfig
from mcg.loss.matching import match
from mcg.model.backbone import DeformableConv
from mcg.model.cascaded_attention import CascadedGroupAttention
from mcg.model.context_guided import ContextGuidedDown
from mcg.model.folding.convolutions import FoldedContext, FoldedDeformable
from mcg.model.folding.decoder import FoldedCascade
from mcg.ops import cases
from mcg.ops.case import TOLERANCE, error
from tests.loss.helpers import random_cxcywh, random_targets
from tests.model.helpers import scramble
from tests.ops.harness import check, everywhere, examples

few = st.integers(1, 5)


@everywhere
@examples
@given(few, st.sampled_from([1, 5, 8, 32]), few, few)
def test_any_max_pool(device, dtype, batch, channels, height, width):
    check(cases.max_pool((batch, channels, 2 * height, 2 * width)), device, dtype)


@everywhere
def test_max_pool_keeps_nan(device, dtype):
    case = cases.max_pool().to(device, dtype)
    case.inputs["x"][0, 1, 3, 3] = math.nan
    assert error(case(), case.expected()["output"]) == 0


@everywhere
@pytest.mark.parametrize("channels", [3, 24, 256, 1000])
def test_layer_norm_widths(device, dtype, channels):
    check(cases.layer_norm(5, channels), device, dtype)


@everywhere
@pytest.mark.parametrize(("key", "value"), [(1, 4), (4, 16), (6, 10), (32, 128)])
def test_window_attention_widths(device, dtype, key, value):
    check(cases.windows(1, key, value), device, dtype)


@everywhere
@examples
@given(few, few, st.sampled_from([1, 3, 8]), st.sampled_from([1, 6, 8, 32]), st.integers(1, 4))
def test_any_sampling(device, dtype, batch, queries, heads, channels, points):
    check(cases.levels(batch, queries, heads, channels, points), device, dtype)


@everywhere
def test_other_settings(device, dtype):
    for case in (
        cases.images(3),
        cases.scores(1),
        cases.scores(80),
        cases.boxes(True),
        cases.dense(),
    ):
        check(case, device, dtype)


@everywhere
def test_the_kernels_cost_gives_the_plain_costs_matches(device, dtype):
    targets = random_targets([0, 7, 30, 50], padded=64)
    logits, cxcywh = torch.randn(2, 4, 45, 10).to(dtype), random_cxcywh(2, 4, 45)
    config = LossConfig(class_cost=1, l1_cost=3, giou_cost=4)
    with ops.reference_ops():
        expected = match(logits, cxcywh, targets, config, 40)
    there = type(targets)(*(tensor.to(device) for tensor in targets))
    assert torch.equal(
        match(logits.to(device), cxcywh.to(device), there, config, 40).cpu(), expected
    )


@everywhere
@torch.no_grad()
def test_folded_blocks(device, dtype):
    def close(actual, plain, x):
        with ops.reference_ops():
            assert error(actual, plain(x)) < max(3 * TOLERANCE[dtype], 1e-4)

    real, x = torch.promote_types(dtype, torch.float32), torch.randn(2, 64, 9, 12)
    makers = CascadedGroupAttention, ContextGuidedDown, DeformableConv
    inputs = x.permute(0, 2, 3, 1), x, x
    cascade, context, deformable = (
        scramble(make(64), one).to(device, real) for make, one in zip(makers, inputs, strict=True)
    )
    rows, x = (one.to(device, dtype) for one in inputs[:2])
    close(FoldedCascade(cascade, dtype)(rows), cascade, rows.to(real))
    close(FoldedContext(context, dtype)(x), context, x.to(real))
    ungated, gate = FoldedContext(context, dtype).ungated(x)
    close(ungated * gate[..., None, None], context, x.to(real))
    close(
        FoldedDeformable(deformable, None, dtype)(x, x),
        lambda x: (deformable(x) + x).relu(),
        x.to(real),
    )
