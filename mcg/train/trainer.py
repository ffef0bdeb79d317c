"""One optimiser step, with static shapes and without waiting for the device."""

from copy import deepcopy

import torch
import torch.distributed as dist
from torch import Tensor

from mcg.allocator import keep_freed_memory
from mcg.data.batches import Batch
from mcg.loss.criterion import Criterion, Divisors
from mcg.loss.denoising import add_noise, positives
from mcg.model.rtdetr import RTDETR
from mcg.runtime.device import has_fast_bfloat16
from mcg.train.distributed.engine import DdpEngine, Engine
from mcg.train.distributed.sync_norm import SYNC_BELOW, synchronize_norms
from mcg.train.distributed.world import World
from mcg.train.distributed.zero import ZeroEngine
from mcg.train.graphs import GraphedStep, Step
from mcg.train.memory import device_memory, images_that_fit
from mcg.train.passes import Passes
from mcg.train.recipe import Recipe


class Trainer:
    """The model, its moving average and the optimiser."""

    def __init__(
        self,
        model: RTDETR,
        recipe: Recipe,
        world: World,
        micro_batch: int | None = None,
        sync_norm: bool | None = None,
        zero: int | None = None,
    ) -> None:
        """`zero` is a ZeRO stage, for DeepSpeed in place of DDP."""
        self.recipe, self.world = recipe, world
        self.criterion = Criterion(recipe.loss)
        self.mixed = recipe.precision == "mixed" and has_fast_bfloat16(world.device)
        if world.device.type == "cpu":
            keep_freed_memory()
        if micro_batch is None:
            memory, share = (
                min(world.gather(device_memory(world.device))),
                -(-recipe.batch // world.size),
            )
            micro_batch = images_that_fit(model, recipe.input_size, share, self.mixed, memory)
        self.passes = Passes.plan(recipe, world, micro_batch)
        self.model = model.to(world.device).train()
        self.average = deepcopy(self.model).eval().requires_grad_(False)
        self.queries = model.config.queries_at(recipe.input_size)
        setting = model, recipe, world, torch.bfloat16 if self.mixed else torch.float32
        self.engine: Engine = ZeroEngine(*setting, zero) if zero else DdpEngine(*setting)
        if sync_norm is None:
            sync_norm = self.passes.fewest < SYNC_BELOW
        if sync_norm and world.size > 1:  # only now, as DDP refuses such norms on the CPU
            synchronize_norms(self.model, equal_batches=recipe.batch % world.size == 0)
        self._statistics = [buffer for buffer in model.buffers() if buffer.is_floating_point()]
        self._averaged, self._live = (
            [tensor for tensor in module.state_dict().values() if tensor.is_floating_point()]
            for module in (self.average, self.model)
        )

    def step(self, batch: Batch, schedule: Tensor) -> Tensor:
        """Returns this rank's loss terms, as `criterion.names` has them, then the gradient's norm.

        A step whose gradient is not finite changes nothing.

        `schedule` holds the rate, and the new weights' share of the average.
        """
        rate, average_weight = schedule
        statistics = torch.cat(self._statistics)
        most, divisors = self._count(batch.counts)
        parts, terms = self.passes.split(batch), []
        for part in parts:
            with self.engine.accumulating(last=part is parts[-1]):
                losses = self._losses(part, most, divisors)
                self.engine.backward(losses.sum())
            terms.append(losses.detach())
        norm = self.engine.update(rate)

        with torch.no_grad():
            updated = torch.cat(self._statistics)
            kept = updated.where(norm.isfinite() & updated.isfinite(), statistics)
            torch._foreach_copy_(self._statistics, kept.split([len(s) for s in self._statistics]))
            changes = torch._foreach_sub(self._live, self._averaged)
            torch._foreach_mul_(changes, average_weight * norm.isfinite())
            torch._foreach_add_(self._averaged, changes)
        return torch.cat([torch.stack(terms).sum(0), norm[None]])

    def fastest_step(self) -> Step:
        """`step`, replayed from CUDA graphs where it can be. DeepSpeed reads values back."""
        if isinstance(self.engine, DdpEngine) and self.world.can_record_graphs:
            return GraphedStep(self.step, self.world, on_failure=self.model.zero_grad)
        return self.step

    def _count(self, counts: Tensor) -> tuple[Tensor, Divisors]:
        most = self.world.reduce(counts.max(), dist.ReduceOp.MAX)
        each = counts.clamp(max=self.queries), positives(counts, most, self.recipe.denoising)
        totals = self.world.reduce(torch.stack(each).sum(1)).clamp(min=1)
        return most, Divisors(*totals / self.world.size)  # since the engine averages over ranks

    def _losses(self, batch: Batch, most: Tensor, divisors: Divisors) -> Tensor:
        classes, label_noise = self.model.config.classes, self.recipe.label_noise
        denoising = add_noise(batch.targets, most, self.queries, classes, label_noise)
        images = batch.images()
        with torch.autocast(self.world.device.type, torch.bfloat16, enabled=self.mixed):
            predictions = self.engine.forward(images, denoising.queries)
        return self.criterion(predictions, batch.targets, denoising, divisors)

    def state_dict(self) -> dict[str, Tensor]:
        parts = {
            "model": self.model.state_dict(),
            "average": self.average.state_dict(),
            "optimizer": self.engine.optimizer_state(),
        }
        return {f"{part}/{key}": t for part, state in parts.items() for key, t in state.items()}

    def load_state_dict(self, state: dict[str, Tensor]) -> None:
        def part(prefix: str) -> dict[str, Tensor]:
            return {
                key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)
            }

        self.model.load_state_dict(part("model/"))
        self.average.load_state_dict(part("average/"))
        self.engine.load_optimizer_state(part("optimizer/"))
