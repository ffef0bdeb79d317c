import itertools

import pytest
import torch
from torch.nn import functional as F

from mcg import build_model, ops
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.model.cascaded_attention import CascadedGroupAttention
from mcg.model.rtdetr import RTDETR
from mcg.model.weights import FORMAT, Weights
from mcg.runtime.tensor_file import TensorFormat
from tests.model.helpers import assert_same_queries, scramble, trained_like


@pytest.mark.parametrize(
    ("name", "classes", "size", "queries"),
    [("mcg-nano", 1, (64, 160), 60), ("mcg-nano", 200, (32, 32), 60), ("r18", 3, (64, 32), 42)],
)
def test_any_class_count_and_size(name, classes, size, queries):
    model = build_model(name, classes=classes).eval()
    logits, cxcywh = model(torch.rand(1, 3, *size))
    assert (logits.shape, cxcywh.shape) == ((1, queries, classes), (1, queries, 4))
    assert model.config.queries_at(Size(*size)) == queries
    assert logits.isfinite().all() and cxcywh.isfinite().all()


def test_sizes_are_rounded_up_with_a_notice(capsys):
    assert Size.parse("720x1280") == Size(736, 1280)
    assert "736x1280" in capsys.readouterr().err
    with pytest.raises(ValueError, match="32 must divide"):
        build_model("mcg-nano")(torch.rand(1, 3, 48, 64))


def test_the_unread_step_changes_no_output():
    model, images = trained_like("mcg-nano"), torch.rand(1, 3, 64, 64)
    longer = RTDETR(model.config, unread_step=True).eval()
    missing, _ = longer.load_state_dict(model.state_dict(), strict=False)
    assert missing and all(key.startswith("neck.to_n5") for key in missing)
    assert torch.equal(longer(images).logits, model(images).logits)


def test_the_fused_ops_give_the_references_gradients():
    model = trained_like("mcg-nano").double().train()
    images = torch.rand(2, 3, 64, 96, dtype=torch.float64)

    def gradients():
        logits, cxcywh = model(images)
        loss = logits.square().mean() + cxcywh.sin().sum()
        found = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
        return torch.cat([gradient.flatten() for gradient in found])

    with ops.reference_ops():
        expected = gradients()
    torch.testing.assert_close(gradients(), expected)


def test_boxes_stay_float32_under_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        cxcywh = trained_like("mcg-nano")(torch.rand(1, 3, 64, 64)).cxcywh
    assert cxcywh.dtype == torch.float32
    assert not torch.equal(cxcywh, cxcywh.bfloat16().float())


@torch.no_grad()
def test_the_model_compiles_as_one_graph():
    model, images = trained_like("mcg-nano"), torch.rand(1, 3, 64, 64)
    compiled = torch.compile(model, fullgraph=True, backend="eager")
    assert_same_queries(compiled(images), model(images), 1e-5)


@torch.no_grad()
def test_cascaded_attention_against_a_loop_over_windows():
    torch.manual_seed(0)
    x = torch.randn(1, 9, 15, 32)
    block = scramble(CascadedGroupAttention(32), x)
    padded, cells = (
        F.pad(x.permute(0, 3, 1, 2), (0, 6, 0, 5)),
        list(itertools.product(range(7), repeat=2)),
    )
    expected = torch.zeros_like(padded)
    for top, left in itertools.product((0, 7), (0, 7, 14)):
        window, carried, outputs = padded[..., top : top + 7, left : left + 7], 0, []
        for i, head in enumerate(block.heads):
            mixed = head.project(window[:, 8 * i : 8 * i + 8] + carried)
            query, key, value = head.mix_query(mixed[:, :2])[0], mixed[0, 2:4], mixed[0, 4:]
            table = head.bias.view(7, 7)
            bias = torch.tensor(
                [[table[abs(a - c), abs(b - d)] for c, d in cells] for a, b in cells]
            )
            logits = torch.einsum("cn,cm->nm", query.flatten(1), key.flatten(1)) / 2**0.5 + bias
            carried = torch.einsum("nm,cm->cn", logits.softmax(1), value.flatten(1)).view(
                1, 8, 7, 7
            )
            outputs.append(carried)
        expected[..., top : top + 7, left : left + 7] = block.output(torch.cat(outputs, 1).relu())
    torch.testing.assert_close(block(x), expected[..., :9, :15].permute(0, 2, 3, 1))


def test_weights_carry_all_that_is_needed(tmp_path):
    model, images = trained_like("mcg-nano", classes=2), torch.rand(1, 3, 64, 96)
    Weights(model, Size(64, 96), ("ä", "b"), (3, 90), 0.4).save(tmp_path / "last.safetensors")
    loaded = Weights.load(tmp_path)
    assert (loaded.size, loaded.class_names, loaded.class_ids) == (
        Size(64, 96),
        ("ä", "b"),
        (3, 90),
    )
    assert (loaded.threshold, loaded.model.config) == (0.4, model.config)
    assert torch.equal(loaded.model(images).logits, model(images).logits)


def test_other_files_are_refused_as_weights(tmp_path):
    torch.save({"pickled": 1}, tmp_path / "pickle.pt")
    TensorFormat("weights", FORMAT.version + 1).write(tmp_path / "newer", {}, {})
    TensorFormat("checkpoint", 1).write(tmp_path / "checkpoint", {}, {})
    for name, message in [
        ("pickle.pt", "not an mcg weights file"),
        ("checkpoint", "not an mcg weights file"),
        ("newer", "newer mcg"),
        ("absent", "no such file"),
    ]:
        with pytest.raises(UserError, match=f"{name}: .*{message}"):
            Weights.load(tmp_path / name)
