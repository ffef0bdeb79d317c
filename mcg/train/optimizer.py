"""Muon for the matrices and AdamW for the rest, on flat buffers, with nothing read back."""

from collections import defaultdict
from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from mcg.train import muon
from mcg.train.flat import Buffer, Flat
from mcg.train.recipe import Recipe

# Lookup tables, and layers that start at zero and steer sampling, want small separate steps.
NOT_MUON = ("cross_attention.offsets", "cross_attention.weights", "label_table")


def trainable(model: nn.Module) -> dict[str, Tensor]:
    return {name: one for name, one in model.named_parameters() if one.requires_grad}


class Optimizer:
    """The parameters move into one buffer of its own.

    Its state is keyed by parameter name, so a checkpoint fits any engine and world size.
    """

    def __init__(
        self, parameters: Mapping[str, Tensor], recipe: Recipe, product_dtype: torch.dtype
    ) -> None:
        self.weight_decay, self.clip = recipe.weight_decay, recipe.clip
        matrices: dict[tuple[int, int], list[str]] = defaultdict(list)
        decaying, rest = list[str](), list[str]()
        for name, parameter in parameters.items():
            rows = parameter.shape[0] if parameter.dim() else 1
            shape = rows, parameter.numel() // rows
            suits = min(shape) >= muon.SMALLEST_SIDE and not any(part in name for part in NOT_MUON)
            if recipe.optimizer == "muon" and suits:
                matrices[shape].append(name)
            else:
                (decaying if parameter.dim() > 1 else rest).append(name)
        self.names = [name for names in (*matrices.values(), decaying, rest) for name in names]
        self.parameters = [parameters[name] for name in self.names]
        layout, like = Flat(self.parameters), self.parameters[0].detach()
        self.weights, self.gradients, self.momenta = (Buffer(layout, like) for _ in range(3))
        self.weights.adopt(self.parameters)

        first = len(self.names) - len(decaying) - len(rest)  # of AdamW's
        self.matrices = slice(0, layout.starts[first])
        self.squares = Buffer(Flat(self.parameters[first:]), like)
        ends = layout.starts[first], layout.starts[first + len(decaying)], layout.starts[-1]
        self.adamw = [(slice(*ends[:2]), recipe.weight_decay), (slice(*ends[1:]), 0.0)]
        self.steps = like.new_zeros(2, dtype=torch.float32)

        def group(shape: tuple[int, int], names: list[str]) -> muon.Group:
            """Column order does not matter to Muon, so a kernel's memory is its matrix."""
            start, end = layout.starts[(index := self.names.index(names[0])) : index + 2]
            form = (len(names), *shape), (end - start, shape[1], 1), start
            views = (
                one.whole.as_strided(*form) for one in (self.weights, self.gradients, self.momenta)
            )
            return muon.Group(*(view.mT if shape[0] > shape[1] else view for view in views))

        self.muon = muon.Muon([group(*entry) for entry in matrices.items()], product_dtype)

    @property
    def state(self) -> dict[str, Tensor]:
        state = {
            f"{name}/momentum": part
            for name, part in zip(self.names, self.momenta.parts, strict=True)
        }
        for name, square in zip(self.names[::-1], self.squares.parts[::-1], strict=False):
            state |= {f"{name}/square": square, f"{name}/steps": self.steps.max()}
        return state

    @torch.no_grad()
    def load_state(self, state: Mapping[str, Tensor]) -> None:
        for key, tensor in self.state.items():
            (self.steps if key.endswith("/steps") else tensor).copy_(
                state[key].reshape(tensor.shape)
            )

    @torch.no_grad()
    def step(
        self,
        gradients: Mapping[str, Tensor],
        rate: Tensor,
        over_ranks: Callable[[Tensor], Tensor] | None = None,
    ) -> Tensor:
        """Clips and steps. Returns the gradient's norm; if that is not finite, nothing changed.

        `over_ranks` sums a tensor over the ranks, if each holds only some of the parameters.
        """
        gradient = self.gradients.fill([gradients[name] for name in self.names])
        # In two stages, since a CPU's one running sum over millions would lose digits.
        whole = len(gradient) // 4096 * 4096
        parts = torch.linalg.vector_norm(gradient[:whole].view(-1, 4096), dim=1), gradient[whole:]
        square = torch.cat(parts).square().sum()
        norm = (over_ranks(square) if over_ranks else square).sqrt()
        # A norm that is not finite gives a factor of 0 or NaN, and so all zeros.
        gradient.mul_((self.clip / (norm + 1e-6)).clamp(max=1)).nan_to_num_(0)
        finite = norm.isfinite()
        self._step_muon(rate * finite, finite)
        self._step_adamw(rate, (~finite).float())
        return norm

    def _step_muon(self, rate: Tensor, finite: Tensor) -> None:
        momenta, gradient = self.momenta.whole[self.matrices], self.gradients.whole[self.matrices]
        torch.addcmul(gradient, momenta, torch.where(finite, muon.MOMENTUM, 1.0), out=momenta)
        self.weights.whole[self.matrices].mul_(1 - rate * self.weight_decay)
        self.muon.step(rate)

    def _step_adamw(self, rate: Tensor, skip: Tensor) -> None:
        for (part, decay), steps in zip(self.adamw, self.steps, strict=True):
            if part.start == part.stop:
                continue
            squares = self.squares.whole[
                part.start - self.matrices.stop : part.stop - self.matrices.stop
            ]
            adamw(
                [self.weights.whole[part]],
                [self.gradients.whole[part]],
                [self.momenta.whole[part]],
                [squares],
                [],
                [steps],
                fused=True,
                capturable=rate.is_cuda,
                found_inf=skip,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=rate,
                weight_decay=decay,
                eps=1e-8,
                maximize=False,
            )
