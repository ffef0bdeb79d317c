from copy import deepcopy

import pytest
import torch
from torch import nn

from mcg import build_model
from mcg.ops import native
from mcg.train.muon import orthogonalize
from mcg.train.optimizer import Optimizer, trainable
from mcg.train.recipe import load_recipe

RATE = torch.tensor(1e-2)


def random_gradients(model):
    return {name: torch.randn_like(parameter) for name, parameter in model.named_parameters()}


@pytest.mark.parametrize("kind", ["muon", "adamw"])
def test_steps_are_those_of_torchs_optimisers(kind):
    torch.manual_seed(0)
    ours = nn.ModuleList(
        [nn.Linear(40, 64), nn.Linear(40, 64), nn.Linear(96, 32), nn.Linear(64, 4)]
    )
    start, theirs = deepcopy(ours), deepcopy(ours)
    recipe = load_recipe(optimizer=kind, weight_decay=0.5, clip=1e9)
    optimizer, matrices = (
        Optimizer(trainable(ours), recipe, torch.float32),
        [layer.weight for layer in theirs],
    )
    settings = {"lr": 1e-2, "weight_decay": 0.5}
    oracles = [torch.optim.AdamW([layer.bias for layer in theirs], 1e-2, weight_decay=0)]
    oracles.append(torch.optim.AdamW(matrices[3 if kind == "muon" else 0 :], **settings))
    if kind == "muon":
        oracles.append(torch.optim.Muon(matrices[:3], adjust_lr_fn="match_rms_adamw", **settings))
    for _ in range(4):
        gradients = random_gradients(ours)
        for name, parameter in theirs.named_parameters():
            parameter.grad = gradients[name].clone()
        optimizer.step(gradients, RATE)
        for oracle in oracles:
            oracle.step()
    for a, b, before in zip(
        ours.parameters(), theirs.parameters(), start.parameters(), strict=True
    ):
        # The products of torch's Muon are in bfloat16.
        assert (a - b).norm() < (0.03 if kind == "muon" else 1e-4) * (b - before).norm()


@pytest.mark.parametrize("decay", [0, 0.5, 1, 2, 4, 20])
@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float64, 1e-9), (torch.bfloat16, 0.1)])
def test_singular_values_follow_the_polynomial_however_they_fall(decay, dtype, tolerance):
    torch.manual_seed(0)
    left, right = (torch.linalg.qr(torch.randn(4, n, 64).double())[0] for n in (64, 576))
    values = nn.functional.normalize(torch.arange(1.0, 65).double() ** -decay, dim=0)
    x = ((left * values) @ right.mT).to(dtype)
    left, values, right = torch.linalg.svd(x.double(), full_matrices=False)
    for _ in range(5):
        values = 3.4445 * values - 4.7750 * values**3 + 2.0315 * values**5
    expected = (left * values[:, None]) @ right
    assert (orthogonalize(x) - expected).norm() < tolerance * expected.norm()


def test_bfloat16_stays_stable_on_gradients_of_low_rank_and_uneven_rows():
    torch.manual_seed(0)
    left = torch.randn(3000, 32, 2) * torch.rand(3000, 1, 2) * (2 * torch.randn(3000, 32, 1)).exp()
    x = left @ torch.randn(3000, 2, 64)
    update = orthogonalize((x / x.norm(dim=(1, 2), keepdim=True)).bfloat16())
    assert torch.linalg.matrix_norm(update.float(), 2).max() < 1.25


def test_muon_leaves_thin_matrices_and_the_sampling_layers_to_adamw():
    optimizer = Optimizer(trainable(build_model("mcg")), load_recipe(), torch.float32)
    state = optimizer.state
    muon = {name for name in optimizer.names if f"{name}/square" not in state}
    assert {"backbone.stem.1.conv.weight", "decoder.layers.0.cross_attention.value.weight"} <= muon
    assert not [
        n
        for n in muon
        if any(p in n for p in ("offsets", ".weights.", "label", "bias", "classify"))
    ]


def test_padding_matrices_to_share_products_changes_no_update():
    torch.manual_seed(0)
    sides = (40, 64), (64, 33), (96, 32), (50, 50)
    apart = nn.ModuleList(nn.Linear(*pair) for pair in sides).double()
    shared, gradients = deepcopy(apart), random_gradients(apart)
    with native.as_on_gpu():
        padded = Optimizer(trainable(shared), load_recipe(), torch.float64)
    exact = Optimizer(trainable(apart), load_recipe(), torch.float64)
    assert len(padded.muon.buckets) == 1 < len(exact.muon.buckets)
    for optimizer in (padded, exact) * 2:
        optimizer.step(gradients, RATE)
    torch.testing.assert_close(shared.state_dict(), apart.state_dict(), rtol=0, atol=1e-12)
