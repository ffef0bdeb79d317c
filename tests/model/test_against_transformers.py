import pytest
import torch

from mcg import build_model
from mcg.errors import UserError
from mcg.geometry.size import Size
from mcg.model.heads import Predictions
from mcg.model.pretrained import start_from
from mcg.model.transformers_names import from_transformers
from mcg.model.weights import Weights
from tests.model.helpers import assert_same_queries, scramble, trained_like, transformers_rtdetr

NAMES = [f"LABEL_{i}" for i in range(10)]


def their_model(name):
    torch.manual_seed(0)
    return scramble(transformers_rtdetr(name), torch.rand(2, 3, 160, 160))


@torch.no_grad()
def assert_agree(ours, theirs, tolerance):
    images = torch.rand(2, 3, 160, 224, dtype=next(ours.parameters()).dtype)
    expected = theirs(images)
    assert_same_queries(ours(images), Predictions(expected.logits, expected.pred_boxes), tolerance)


@pytest.fixture(scope="module")
def saved_r18(tmp_path_factory):
    folder, theirs = tmp_path_factory.mktemp("r18"), their_model("r18")
    theirs.save_pretrained(folder)
    return folder, theirs


def test_r18_gives_their_outputs(saved_r18):
    ours, theirs = build_model("r18", norm_eps=1e-5).eval(), saved_r18[1]
    ours.load_state_dict(from_transformers(theirs.state_dict()))
    assert_agree(ours, theirs, 1e-4)


@pytest.mark.parametrize("name", ["r18", "r34", "r50"])
def test_a_saved_checkpoint_loads_whole_despite_another_epsilon(name, tmp_path):
    ours, theirs = build_model(name).eval(), their_model(name)
    theirs.save_pretrained(tmp_path)
    assert "afresh: none" in start_from(ours, str(tmp_path), NAMES)
    assert_agree(ours.double(), theirs.double(), 1e-3)


def test_the_final_model_takes_what_fits_and_names_the_rest(saved_r18):
    folder, theirs = saved_r18
    ours = build_model("mcg", classes=2)
    summary = start_from(ours, str(folder), ["new", "LABEL_7"])
    their = theirs.model
    plain_kernel = their.backbone.model.encoder.stages[3].layers[1].layer[1].convolution.weight
    assert torch.equal(ours.backbone.stages[3][1].body[1].conv.weight, plain_kernel)
    assert torch.equal(
        ours.decoder.memory.project[1].conv.weight, their.decoder_input_proj[0][0].weight
    )
    assert torch.equal(
        ours.decoder.selection.heads.classify.weight[1], their.enc_score_head.weight[7]
    )
    assert "1 of 2 classes" in summary
    assert "neck.to_n2" in summary and "encoder.attention" in summary


def test_a_hub_name_is_fetched(saved_r18, monkeypatch):
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda _, file: saved_r18[0] / file)
    assert "afresh: none" in start_from(build_model("r18"), "PekingU/rtdetr_r18vd", NAMES)


def test_one_of_our_runs_loads_with_its_classes_matched_by_name(tmp_path):
    source = trained_like("mcg-nano", classes=3)
    Weights(source, Size(64, 64), ("a", "b", "c"), (1, 2, 3)).save(tmp_path / "best.safetensors")
    ours = build_model("mcg-nano", classes=2).eval()
    start_from(ours, str(tmp_path), ["c", "a"])
    maps = torch.rand(1, 3, 64, 64)
    assert torch.equal(ours.backbone(maps)[3], source.backbone(maps)[3])
    heads = (model.decoder.layers[2].heads.classify for model in (ours, source))
    assert torch.equal(next(heads).bias, next(heads).bias[[2, 0]])


def test_another_kind_of_model_is_refused(tmp_path):
    (tmp_path / "config.json").write_text('{"model_type": "bert"}')
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(UserError, match="a bert model"):
        start_from(build_model("mcg-nano"), str(tmp_path), NAMES)


def test_our_neck_takes_their_backbone_and_encoder_whole(saved_r18):
    ours, plain = build_model("mcg-r18").eval(), Weights.load(saved_r18[0]).model
    start_from(ours, str(saved_r18[0]), NAMES)
    images = torch.rand(1, 3, 64, 96)
    encoded = [model.encoder(model.backbone(images)[3]) for model in (ours, plain)]
    torch.testing.assert_close(*encoded, atol=1e-3, rtol=0)
    # Strides 8 and 16 are levels 1 and 2 here, and 0 and 1 there.
    new, old = (
        m.decoder.layers[0].cross_attention.offsets.bias.view(8, 3, 8) for m in (ours, plain)
    )
    assert torch.equal(new[:, 1:], old[:, :2])


def test_weights_of_which_next_to_nothing_fits_are_refused(tmp_path):
    Weights(build_model("mcg-nano", classes=1), Size(64, 64), ("a",), (1,)).save(tmp_path / "w")
    with pytest.raises(UserError, match="Leave out --model"):
        start_from(build_model("mcg"), str(tmp_path / "w"), ["a"])
