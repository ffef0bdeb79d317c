import pytest
import torch
from torch import nn

from mcg import ops
from mcg.model.backbone import DualConv
from mcg.model.config import ABLATIONS
from mcg.model.folding import fold
from mcg.model.folding.rules import dense_dual
from tests.model.helpers import assert_same_queries, trained_like

# Every token becomes a query, so that a near tie cannot change which are chosen.
NARROW = {"backbone_width": 16, "width": 64, "queries": 1000}


@pytest.mark.parametrize("name", [*ABLATIONS, "r34", "r50"])
@torch.no_grad()
def test_every_variant_keeps_its_outputs(name):
    model = trained_like(name, **NARROW)
    folded = fold(model)
    assert not any(isinstance(module, nn.BatchNorm2d) for module in folded.modules())
    for images in (torch.rand(2, 3, 64, 96), torch.rand(1, 3, 64, 32)):
        with ops.reference_ops():
            expected = model(images)
        assert_same_queries(folded(images), expected, 1e-3)

    maps = [torch.randn(2, width, 3, 5) for width in model.neck.widths]
    scores = model.decoder.selection.score_all(model.decoder.memory(maps))
    torch.testing.assert_close(folded.decoder.selection.score_all(maps), scores, atol=1e-4, rtol=0)


@torch.no_grad()
def test_the_full_model_keeps_its_outputs_and_is_not_changed():
    model, images = trained_like("mcg", queries=1000), torch.rand(1, 3, 96, 96)
    expected = model(images)
    assert_same_queries(fold(model)(images), expected, 1e-3)
    assert torch.equal(model(images).logits, expected.logits)


@torch.no_grad()
def test_devices_without_kernels_fold_too():
    model, images = trained_like("mcg", **NARROW), torch.rand(1, 3, 64, 64)
    with ops.reference_ops():
        assert_same_queries(fold(model)(images), model(images), 1e-3)


@pytest.mark.parametrize("name", ["mcg", "r18"])
@torch.no_grad()
def test_half_precision_keeps_float32_boxes(name):
    model, images = trained_like(name, **NARROW), torch.rand(1, 3, 64, 64)
    with ops.reference_ops():  # the CPU kernels have no half precision
        cxcywh = fold(model, dtype=torch.float16)(images.half()).cxcywh
    assert cxcywh.dtype == torch.float32 and not torch.equal(cxcywh, cxcywh.half().float())
    assert torch.cdist(cxcywh, model(images).cxcywh).amin(2).median() < 0.01


@torch.no_grad()
def test_dual_conv_as_one_dense_kernel():
    dual, x = DualConv(16), torch.randn(1, 16, 5, 6)
    dense = dense_dual(dual.grouped.weight, dual.pointwise.weight, 4)
    torch.testing.assert_close(nn.functional.conv2d(x, dense, padding=1), dual(x))
