"""From a batch to its loss, eagerly or through torch.compile."""

from collections.abc import Callable
from copy import deepcopy

import torch
from torch import Tensor, nn

from mcg.data.batches import Batch
from mcg.loss.criterion import Criterion, Divisors
from mcg.loss.denoising import add_noise
from mcg.model.decoder import NoisyQueries
from mcg.model.folding import fold_for_training
from mcg.model.folding.check import difference
from mcg.model.heads import Predictions
from mcg.model.rtdetr import RTDETR
from mcg.ops import native
from mcg.ops.maps import to_images
from mcg.runtime.console import notice
from mcg.runtime.torch_private import compile_whole_under_ddp
from mcg.train.distributed.world import World
from mcg.train.graphs import pad_targets
from mcg.train.half_weights import HalfWeights, split_into_halves
from mcg.train.recipe import Recipe

COMPILED_OBJECTS = 1024  # the one padding that the loss is compiled for; longer ones run eagerly
COMPILED_ERRORS = 0.1, 0.4  # wide, since rounding changes which tokens are chosen and matched
COMPILE_FROM_MINUTES = 60
PIXELS_A_MINUTE = 60 * 500 * 640**2  # that an H100 trains on

Forward = Callable[[Tensor, NoisyQueries], Predictions]


def repays_compiling(recipe: Recipe, images: int, done: float, world: World) -> bool:
    """Whether the rest of a run is long enough, even on the fastest GPU. `done` is its fraction."""
    size, steps = recipe.input_size, recipe.total_steps(images) or 0
    pixels = steps * recipe.batch * size.height * size.width / world.size
    minutes = recipe.minutes or pixels / PIXELS_A_MINUTE
    return world.device.type == "cuda" and minutes * (1 - done) >= COMPILE_FROM_MINUTES


class _Switch(nn.Module):
    """Runs the model compiled or not, under the same engine."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model
        self.compiled: Forward | None = None

    def forward(self, images: Tensor, noisy: NoisyQueries) -> Predictions:
        return (self.compiled or self.model)(images, noisy)


class Objective:
    """`network` is the model's folded form, which an engine wraps."""

    def __init__(self, model: RTDETR, recipe: Recipe, mixed: bool, overlap: bool) -> None:
        """With `overlap`, gradients come part by part, so that ranks can send them meanwhile."""
        like = next(model.parameters())
        self.recipe, self.mixed, self.criterion = recipe, mixed, Criterion(recipe.loss)
        self.dtype, self.device = torch.bfloat16 if mixed else like.dtype, like.device
        self.classes, self.queries = (
            model.config.classes,
            model.config.queries_at(recipe.input_size),
        )
        form, self.channels = fold_for_training(model)
        self._switch = _Switch(form)
        self.network: nn.Module = self._switch
        if mixed and native.on_gpu(like) and overlap:
            split_into_halves(form, self.dtype)
        elif mixed and native.on_gpu(like):
            self.network = HalfWeights(self._switch, self.dtype)
        self._eager = add_noise, self.criterion.__call__
        self._compiled = self._eager

    def __call__(self, forward: Forward, batch: Batch, most: Tensor, divisors: Divisors) -> Tensor:
        """The loss's terms. `forward` is `network`, or the engine that wraps it."""
        noise, criterion = self._eager
        if self._switch.compiled and batch.labels.shape[1] <= COMPILED_OBJECTS:
            batch, (noise, criterion) = pad_targets(batch, COMPILED_OBJECTS), self._compiled
        denoising = noise(batch.targets, most, self.queries, self.classes, self.recipe.label_noise)
        images = to_images(batch.pixels, self.dtype, batch.colour, self.channels)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=self.mixed):
            predictions = forward(images, denoising.queries)
        return criterion(predictions, batch.targets, denoising, divisors)

    def compile(
        self,
        batch: Batch,
        most: Tensor,
        divisors: Divisors,
        world: World,
        backend: str = "inductor",
    ) -> bool:
        """Compiles, and checks the result, on trial passes that change nothing.

        If any rank fails, all stay eager.
        """
        buffers = list(self.network.buffers())
        before = deepcopy(buffers)

        def compiled(function: Callable) -> Callable:
            return torch.compile(function, fullgraph=True, dynamic=False, backend=backend)

        def toolchain() -> None:
            compiled(lambda x: x.sin() + 1)(torch.ones(8, device=self.device))

        def outcome() -> tuple[Tensor, Tensor]:
            """The loss's terms, and the length of each parameter's gradient."""
            leaves = [one for one in self.network.parameters() if one.requires_grad]
            terms = self(self.network, batch, most, divisors)
            gradients = torch.autograd.grad(terms.sum(), leaves)
            return terms.detach(), torch.stack([one.norm() for one in gradients])

        def trial() -> None:
            expected = outcome()  # which also fills the caches of constants
            compile_whole_under_ddp()
            self._switch.compiled = compiled(self._switch.model.__call__)
            self._compiled = compiled(add_noise), compiled(self.criterion.__call__)
            errors = map(difference, outcome(), expected)
            if not all(error < limit for error, limit in zip(errors, COMPILED_ERRORS, strict=True)):
                raise ArithmeticError("the compiled step does not give the eager one's result")

        # The toolchain may differ between nodes, and the trial may wait for other ranks.
        failure = _first_failure(toolchain, world) or _first_failure(trial, world)
        for buffer, value in zip(buffers, before, strict=True):
            buffer.copy_(value)
        if failure:
            self._switch.compiled = None
            notice(f"Training goes on without torch.compile, a little more slowly: {failure}")
        return not failure


def _first_failure(work: Callable[[], None], world: World) -> str | None:
    failure = None
    try:
        work()
    except torch.OutOfMemoryError:
        raise
    except Exception as error:  # the compiler raises errors of many types
        failure = f"{type(error).__name__}: {error}".partition("\n")[0]
    return next(filter(None, world.gather(failure)), None)
