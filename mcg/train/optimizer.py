"""Muon for the matrices and AdamW for the rest, with nothing read back from the device."""

from collections import defaultdict
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from mcg.train.recipe import Recipe

MUON_MOMENTUM = 0.95
MUON_SMALLEST_SIDE = 32
# Lookup tables, and layers that start at zero and steer sampling, want small separate steps.
NOT_MUON = ("cross_attention.offsets", "cross_attention.weights", "label_table")


def orthogonalize(matrices: Tensor) -> Tensor:
    """Five Newton-Schulz steps, which bring the singular values of (N, rows, columns) near 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    for _ in range(5):
        gram = x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.7750, alpha=2.0315)
        x = torch.baddbmm(x, polynomial, x, beta=3.4445)
    return x.mT if tall else x


def _as_matrix(tensor: Tensor) -> Tensor:
    """A view, for the model's channels-last kernels. Column order does not matter to Muon."""
    return (tensor.permute(0, 2, 3, 1) if tensor.dim() == 4 else tensor).view(len(tensor), -1)


class Optimizer:
    """Its state is keyed by parameter name, so a checkpoint fits any engine and world size."""

    def __init__(
        self, model: nn.Module | dict[str, Tensor], recipe: Recipe, product_dtype: torch.dtype
    ) -> None:
        """`model` may also be some of its parameters, by name."""
        self.weight_decay, self.product_dtype = recipe.weight_decay, product_dtype
        named = model.items() if isinstance(model, dict) else model.named_parameters()
        self.parameters = dict[str, Tensor](named)
        self.muon: dict[torch.Size, list[str]] = defaultdict(list)  # batched by shape
        self.adamw: dict[float, list[str]] = defaultdict(list)  # by weight decay
        self.state: dict[str, Tensor] = {}
        for name, parameter in self.parameters.items():
            shape = _as_matrix(parameter).shape
            suits = min(shape) >= MUON_SMALLEST_SIDE and not any(part in name for part in NOT_MUON)
            self.state[f"{name}/momentum"] = torch.zeros_like(parameter)
            if recipe.optimizer == "muon" and suits:
                self.muon[shape].append(name)
            else:
                self.adamw[recipe.weight_decay if parameter.dim() > 1 else 0].append(name)
                self.state[f"{name}/square"] = torch.zeros_like(parameter)
                self.state[f"{name}/steps"] = parameter.new_zeros((), dtype=torch.float32)

    @torch.no_grad()
    def step(self, gradients: dict[str, Tensor], rate: Tensor, finite: Tensor) -> None:
        """Where the boolean `finite` is false, the gradients must be zeros, and nothing changes."""
        for names in self.muon.values():
            self._muon(names, gradients, rate * finite, finite)
        for decay, names in self.adamw.items():
            adamw(
                [self.parameters[name] for name in names],
                [gradients[name] for name in names],
                self._states(names, "momentum"),
                self._states(names, "square"),
                [],
                self._states(names, "steps"),
                fused=True,
                capturable=rate.is_cuda,
                found_inf=(~finite).float(),
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )

    def _states(self, names: list[str], kind: str) -> list[Tensor]:
        return [self.state[f"{name}/{kind}"] for name in names]

    def _muon(
        self, names: list[str], gradients: dict[str, Tensor], rate: Tensor, finite: Tensor
    ) -> None:
        def matrices(find: Callable[[str], Tensor]) -> list[Tensor]:
            return [_as_matrix(find(name)) for name in names]

        weights, grads = matrices(self.parameters.__getitem__), matrices(gradients.__getitem__)
        momenta = matrices(lambda name: self.state[f"{name}/momentum"])
        torch._foreach_mul_(momenta, torch.where(finite, MUON_MOMENTUM, 1.0))
        torch._foreach_add_(momenta, grads)
        nesterov = torch.stack(torch._foreach_add(grads, momenta, alpha=MUON_MOMENTUM))
        nesterov /= torch.linalg.matrix_norm(nesterov, keepdim=True) + 1e-12
        update = orthogonalize(nesterov.to(self.product_dtype)).to(nesterov.dtype).contiguous()
        # This scale gives the update the size of AdamW's, so that one rate serves both.
        update *= rate * (0.2 * max(update.shape[1:]) ** 0.5)
        torch._foreach_mul_(weights, 1 - rate * self.weight_decay)
        torch._foreach_sub_(weights, update.unbind())
