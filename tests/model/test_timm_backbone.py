import pytest
import torch
from torch import nn

from mcg import build_model
from mcg.errors import UserError

pytest.importorskip("timm")


@pytest.mark.parametrize("name", ["test_efficientnet", "test_convnext", "test_vit"])
def test_any_family_gives_the_four_maps_and_has_no_unused_parameter(name):
    backbone = build_model("mcg-nano", backbone=f"timm/{name}").backbone
    maps = backbone(torch.rand(2, 3, 64, 96))
    strides = zip(backbone.widths, (4, 8, 16, 32), strict=True)
    assert [x.shape[1:] for x in maps] == [(width, 64 // s, 96 // s) for width, s in strides]
    sum(x.sum() for x in maps).backward()
    assert all(parameter.grad is not None for parameter in backbone.parameters())


@pytest.mark.parametrize(
    ("name", "theirs"), [("test_resnet", 1e-5), ("tf_efficientnet_lite0", 1e-3)]
)
def test_its_norms_keep_their_epsilon(name, theirs):
    model = build_model("mcg-nano", backbone=f"timm/{name}", norm_eps=1e-4)
    for part, expected in (model.backbone, theirs), (model.neck, 1e-4):
        assert {one.eps for one in part.modules() if isinstance(one, nn.BatchNorm2d)} == {expected}


@pytest.mark.parametrize("name", ["timm/nothing", "timm/local-dir:/tmp/a", "timm/resnet18.a:b"])
def test_only_names_in_timms_registry_are_built(name):
    with pytest.raises(UserError, match="no backbone"):
        build_model("mcg-nano", backbone=name)
