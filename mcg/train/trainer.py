"""One optimiser step, with static shapes and without waiting for the device."""

from copy import deepcopy

import torch
import torch.distributed as dist
from torch import Tensor

from mcg.allocator import keep_freed_memory
from mcg.data.batches import Batch
from mcg.loss.criterion import Divisors
from mcg.loss.denoising import positives
from mcg.model.rtdetr import RTDETR
from mcg.ops import native
from mcg.runtime.device import has_fast_bfloat16
from mcg.train.distributed.engine import DdpEngine, Engine
from mcg.train.distributed.sync_norm import SYNC_BELOW, synchronize_norms
from mcg.train.distributed.world import World
from mcg.train.distributed.zero import ZeroEngine
from mcg.train.flat import Buffer, Flat, copy_alike
from mcg.train.graphs import GraphedStep, Step
from mcg.train.memory import device_memory, images_that_fit
from mcg.train.objective import Objective
from mcg.train.optimizer import trainable
from mcg.train.passes import Passes
from mcg.train.recipe import Recipe


class Trainer:
    """The model, its EMA and the optimiser."""

    def __init__(
        self,
        model: RTDETR,
        recipe: Recipe,
        world: World,
        micro_batch: int | None = None,
        sync_norm: bool | None = None,
        zero: int | None = None,
        compile: bool = False,
    ) -> None:
        """`zero` is a ZeRO stage, for DeepSpeed in place of DDP. The first step compiles."""
        self.recipe, self.world, self._to_compile = recipe, world, compile
        fast = has_fast_bfloat16(world.device) or native.simulating()
        self.mixed = recipe.precision == "mixed" and fast
        if world.device.type == "cpu":
            keep_freed_memory()
        if micro_batch is None:
            memory = min(world.gather(device_memory(world.device)))
            wanted = -(-recipe.batch // world.size)
            micro_batch = images_that_fit(model, recipe.input_size, wanted, self.mixed, memory)
        self.passes = Passes.plan(recipe, world, micro_batch)
        self.model = _training(model.to(world.device))
        self.ema = deepcopy(self.model).eval().requires_grad_(False)
        self.objective = Objective(
            model, recipe, self.mixed, overlap=world.size > 1 and not compile
        )
        self.queries = self.objective.queries
        if world.size > 1 and (self.passes.fewest < SYNC_BELOW if sync_norm is None else sync_norm):
            synchronize_norms(self.objective.network)
        setting = self.objective.network, trainable(model), recipe, world, self.objective.dtype
        self.engine: Engine = ZeroEngine(*setting, zero) if zero else DdpEngine(*setting)

        like = next(model.parameters()).detach()
        self._statistics = [buffer for buffer in model.buffers() if buffer.dtype == like.dtype]
        self._before, self._after = (Buffer(Flat(self._statistics), like) for _ in range(2))
        self._live, in_ema = (
            [one for one in module.state_dict(keep_vars=True).values() if one.dtype == like.dtype]
            for module in (self.model, self.ema)
        )
        self._gathered, self._ema = (Buffer(Flat(self._live), like) for _ in range(2))
        self._ema.adopt(in_ema)

    def step(self, batch: Batch, schedule: Tensor) -> Tensor:
        """Returns this rank's loss terms, as `Criterion.names` has them, then the gradient's norm.

        `schedule` holds the learning rate, and the new weights' fraction of the EMA. A step whose
        gradient is not finite changes nothing.
        """
        rate, ema_weight = schedule
        most, divisors = self._count(batch.counts)
        parts, terms = self.passes.split(batch), []
        if self._to_compile:
            self._to_compile = False
            self.objective.compile(parts[0], most, divisors, self.world)
        before = self._before.fill(self._statistics)
        for part in parts:
            with self.engine.accumulating(last=part is parts[-1]):
                losses = self.objective(self.engine.forward, part, most, divisors)
                self.engine.backward(losses.sum())
            terms.append(losses.detach())
        norm = self.engine.update(rate)

        with torch.no_grad():
            after, finite = self._after.fill(self._statistics), norm.isfinite()
            torch.where(finite & after.isfinite(), after, before, out=after)
            copy_alike(self._statistics, self._after.parts)
            live = self._gathered.fill(self._live)
            self._ema.whole.lerp_(live, (ema_weight * finite).to(live.dtype))
        return torch.cat([sum(terms[1:], terms[0]), norm[None]])

    def fastest_step(self) -> Step:
        """`step`, replayed from CUDA graphs where it can be. DeepSpeed reads values back."""
        if isinstance(self.engine, DdpEngine) and self.world.can_record_graphs:
            return GraphedStep(self.step, self.world, on_failure=self.engine.restart)
        return self.step

    def _count(self, counts: Tensor) -> tuple[Tensor, Divisors]:
        most = self.world.reduce(counts.max(), dist.ReduceOp.MAX)
        each = counts.clamp(max=self.queries), positives(counts, most, self.recipe.denoising)
        totals = self.world.reduce(torch.stack(each).sum(1)).clamp(min=1)
        return most, Divisors(*totals / self.world.size)  # since the engine averages over ranks

    def state_dict(self) -> dict[str, Tensor]:
        parts = {
            "model": self.model.state_dict(),
            "average": self.ema.state_dict(),
            "optimizer": self.engine.optimizer_state(),
        }
        return {f"{part}/{key}": t for part, state in parts.items() for key, t in state.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {
                key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)
            }

        self.model.load_state_dict(part("model/"))
        self.ema.load_state_dict(part("average/"))
        self.engine.load_optimizer_state(part("optimizer/"))


def _training(model: RTDETR) -> RTDETR:
    """A frozen batch norm keeps its running statistics too."""
    for module in model.train().modules():
        own = list(module.parameters(recurse=False))
        if hasattr(module, "running_mean") and own and not any(one.requires_grad for one in own):
            module.eval()
    return model
