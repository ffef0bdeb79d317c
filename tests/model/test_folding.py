from copy import deepcopy

import pytest
import torch
from torch import nn

from mcg import build_model, ops
from mcg.geometry.size import Size
from mcg.model.backbone import Backbone, Block, DualConv
from mcg.model.config import ABLATIONS
from mcg.model.decoder import DeformableAttention
from mcg.model.folding import fold, fold_for_training, memory
from mcg.model.folding.affine import dense_dual, pooled_kernel
from mcg.model.neck import RepConv
from mcg.model.selection import QuerySelection
from mcg.model.weights import Weights
from tests.model.helpers import assert_same_queries, trained_like

# Every token becomes a query, so that a near tie cannot change which are chosen.
NARROW = {"backbone_width": 16, "width": 64, "queries": 1000}


@pytest.mark.parametrize("name", [*ABLATIONS, "r34", "r50"])
@torch.no_grad()
def test_every_variant_keeps_its_outputs(name, capsys):
    model = trained_like(name, **NARROW)
    folded = fold(model)
    assert not capsys.readouterr().err, "every rule holds"
    for images in (torch.rand(2, 3, 64, 96), torch.rand(1, 3, 64, 32)):
        with ops.reference_ops():
            expected = model(images)
        assert_same_queries(folded(images), expected, 1e-3)

    maps = [torch.randn(2, width, 3, 5) for width in model.neck.widths]
    scores, fast = (
        model.decoder.selection.score(model.decoder.memory(maps)),
        folded.model.decoder.memory(maps),
    )
    torch.testing.assert_close(fast.readers.scoring(fast.maps), scores, atol=1e-4, rtol=0)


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
    dense = dense_dual(dual)
    torch.testing.assert_close(nn.functional.conv2d(x, dense, padding=1), dual(x))


def test_an_average_pool_and_a_pointwise_convolution_as_one_kernel():
    x, weight = torch.randn(2, 3, 4, 6), torch.randn(5, 3, 1, 1)
    expected = nn.functional.conv2d(nn.functional.avg_pool2d(x, 2), weight)
    torch.testing.assert_close(nn.functional.conv2d(x, pooled_kernel(weight), stride=2), expected)


def training_results(model, fast):
    model = deepcopy(model).double().train()
    images = torch.rand(2, 3, 64, 96, generator=torch.Generator().manual_seed(0)).double()
    outputs = (fold_for_training(model)[0] if fast else model)(images)
    sum(part.square().mean() for part in outputs).backward()
    gradients = torch.cat([p.grad.flatten() for p in model.parameters() if p.grad is not None])
    return *outputs, gradients, torch.cat([one.flatten() for one in model.buffers()])


def assert_trains_alike(model):
    with ops.reference_ops():
        expected = training_results(model, fast=False)
    torch.testing.assert_close(training_results(model, fast=True), expected, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize(
    ("name", "least"), [("mcg", 0), ("mcg", 2), ("mcg", 99), ("r50", 2), ("dualconv-cgd-p2", 2)]
)
def test_training_folds_exactly_whichever_maps_are_sampled_first(name, least, monkeypatch, capsys):
    monkeypatch.setitem(memory.SAMPLE_FIRST, "cpu", least)
    assert_trains_alike(trained_like(name, **NARROW | {"queries": 30}))
    assert not capsys.readouterr().err


EDITS = {
    "neck": (RepConv, "forward", lambda self, x: x + (self.wide(x) + self.narrow(x)).relu()),
    "backbone.stages": (
        Block,
        "forward",
        lambda self, x: (self.body(x) / 2 + self.shortcut(x)).relu(),
    ),
    "decoder": (
        QuerySelection,
        "score",
        lambda self, x: self.heads.classify(self.project(x)).sum(2),
    ),
}


@pytest.mark.parametrize("part", EDITS)
def test_an_edited_block_runs_as_it_is_with_a_notice(part, monkeypatch, capsys):
    monkeypatch.setattr(*EDITS[part])
    model, images = trained_like("mcg-nano"), torch.rand(1, 3, 64, 64)
    with torch.no_grad():
        assert_same_queries(fold(model)(images), model(images), 1e-3)
    assert f"folded form of {part}" in capsys.readouterr().err
    assert_trains_alike(model)
    assert f"folded form of {part}" in capsys.readouterr().err


def test_an_edit_shows_through_layers_that_start_at_zero(monkeypatch, capsys):
    points = DeformableAttention.points
    monkeypatch.setattr(
        DeformableAttention, "points", lambda self, q, boxes: points(self, 3 * q, boxes)
    )
    fold_for_training(build_model("mcg-nano"))
    assert "folded form of decoder" in capsys.readouterr().err


@torch.no_grad()
def test_a_container_that_reaches_into_its_blocks_is_not_folded(monkeypatch, capsys):
    plain = Backbone.forward
    monkeypatch.setattr(
        Backbone, "forward", lambda self, x: plain(self, x * self.stem[0].norm.eps ** 0)
    )
    model, images = trained_like("mcg-nano"), torch.rand(1, 3, 64, 64)
    assert_same_queries(fold(model)(images), model(images), 1e-3)
    assert "cannot be folded" in capsys.readouterr().err


@torch.no_grad()
def test_an_unknown_layer_runs_in_half_precision_too(capsys):
    model, images = trained_like("mcg", **NARROW), torch.rand(1, 3, 64, 64)
    model.backbone.stem.append(nn.Sequential(nn.Conv2d(16, 16, 1), nn.GroupNorm(4, 16), nn.PReLU()))
    model.neck.to_x3.fuse.convs[2] = nn.Conv2d(32, 32, 3, padding=1)
    cxcywh = fold(model, dtype=torch.bfloat16)(images).cxcywh
    assert torch.cdist(cxcywh, model(images).cxcywh).amin(2).median() < 0.03
    assert not capsys.readouterr().err


@torch.no_grad()
def test_weights_at_another_size_can_be_saved_and_resized_again(tmp_path):
    weights = Weights(trained_like("mcg-nano"), Size(64, 64), tuple("abcdefghij"), tuple(range(10)))
    weights.at(Size(128, 192)).save(tmp_path / "w.safetensors")
    again, images = Weights.load(tmp_path / "w.safetensors"), torch.rand(1, 3, 128, 192)
    expected = weights.at(again.size).network()(images)
    torch.testing.assert_close(again.network()(images), expected)
    assert not torch.allclose(expected.cxcywh, weights.model(images).cxcywh)
    assert again.at(weights.size).network() is again.model
