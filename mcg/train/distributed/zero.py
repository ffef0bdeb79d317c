"""DeepSpeed's ZeRO as an engine: each rank updates a share of the parameters.

ZeRO lays all parameters end to end and cuts the result into equal partitions, through the middle
of a matrix if need be. Muon needs whole matrices. So the parameters are dealt out to the ranks
first, and each rank's share is filled up to the same length: the cuts then fall between shares.
"""

import logging
import math
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from mcg.train.distributed.world import World, start_process_group
from mcg.train.flat import copy_alike
from mcg.train.optimizer import Optimizer
from mcg.train.recipe import Recipe

ALIGNMENT = 4  # elements; ZeRO starts each parameter on 16 bytes
BUCKET = 6_000_000  # elements, as in DDP; the default buffer alone would take 2 GB


class ZeroEngine:
    def __init__(
        self,
        network: nn.Module,
        parameters: dict[str, Tensor],
        recipe: Recipe,
        world: World,
        dtype: torch.dtype,
        stage: int,
    ) -> None:
        self.world, self.parameters = world, parameters
        for parameter in self.parameters.values():  # ZeRO knows no other layout
            parameter.data = parameter.data.clone(memory_format=torch.contiguous_format)
        shares = deal({name: p.numel() for name, p in self.parameters.items()}, world.size)
        holder = _Filled(network, [[self.parameters[name] for name in share] for share in shares])
        adapter = _Adapter(holder.in_order, self._step_partition)
        self.forward = _import_deepspeed(world).initialize(
            args=SimpleNamespace(device_rank=world.device.index or 0),
            model=holder,
            optimizer=adapter,
            config=_config(stage, dtype),
            dist_init_required=False,
        )[0]
        (self.partition,) = adapter.param_groups[0]["params"]
        first = world.rank * len(self.partition)
        self.starts = {n: self.parameters[n].storage_offset() - first for n in shares[world.rank]}
        self.masters = self._views(self.partition.detach())
        # The optimiser keeps its own copy of this rank's share, in the order that suits it.
        self.copies = {name: master.clone() for name, master in self.masters.items()}
        self.optimizer = Optimizer(self.copies, recipe, dtype)

    @contextmanager
    def accumulating(self, last: bool) -> Iterator[None]:
        self.forward.set_gradient_accumulation_boundary(last)
        yield
        if not last:
            self.forward.step()  # it only counts the pass

    def backward(self, loss: Tensor) -> None:
        self.forward.backward(loss)

    def update(self, rate: Tensor) -> Tensor:
        # DeepSpeed does not call the optimiser if it finds that the gradient is not finite.
        self._rate, self._norm = rate, torch.full_like(rate, math.nan)
        self.forward.step()
        return self._norm

    @torch.no_grad()
    def _step_partition(self) -> None:
        gradients = self._views(self.partition.grad)
        self._norm = self.optimizer.step(gradients, self._rate, self.world.reduce)
        copy_alike(list(self.masters.values()), list(self.copies.values()))

    def _views(self, partition: Tensor) -> dict[str, Tensor]:
        """This rank's parameters within a partition, with kernels as matrices."""
        views = {}
        for name, start in self.starts.items():
            like = self.parameters[name]
            view = partition.narrow(0, start, like.numel()).view_as(like)
            views[name] = view.flatten(1) if view.dim() > 2 else view
        return views

    def optimizer_state(self) -> dict[str, Tensor]:
        mine = {
            key: tensor.view_as(self.parameters[key.rpartition("/")[0]]) if tensor.dim() else tensor
            for key, tensor in self.optimizer.state.items()
        }
        # Copies, since each view would be pickled with the whole flat buffer.
        shares = self.world.gather_on_leader({k: t.to("cpu", copy=True) for k, t in mine.items()})
        return {key: tensor for share in shares for key, tensor in share.items()}

    @torch.no_grad()
    def load_optimizer_state(self, state: dict[str, Tensor]) -> None:
        self.optimizer.load_state(state)
        for name, master in self.masters.items():
            self.copies[name].copy_(master.copy_(self.parameters[name].view_as(master)))


def deal(sizes: dict[str, int], ranks: int) -> list[list[str]]:
    """Each name, largest first, goes to the rank that holds the least so far."""
    shares, loads = [list[str]() for _ in range(ranks)], [0] * ranks
    for name in sorted(sizes, key=sizes.__getitem__, reverse=True):
        rank = loads.index(min(loads))
        shares[rank].append(name)
        loads[rank] += sizes[name]
    return shares


class _Filled(nn.Module):
    """The model, and for each share an unused parameter that brings it to the common length."""

    def __init__(self, model: nn.Module, shares: list[list[Tensor]]) -> None:
        super().__init__()
        loads = [sum(p.numel() + -p.numel() % ALIGNMENT for p in share) for share in shares]
        self.model = model
        self.fillers = nn.ParameterList(
            shares[0][0].new_zeros(max(loads) + ALIGNMENT - load) for load in loads
        )
        self.in_order = [
            p for share, last in zip(shares, self.fillers, strict=True) for p in (*share, last)
        ]

    def forward(self, *inputs: Any) -> Any:
        return self.model(*inputs)


class _Adapter(torch.optim.Optimizer):
    """ZeRO puts this rank's partition in place of the parameters, and calls `step`."""

    def __init__(self, parameters: list[Tensor], step: Callable[[], None]) -> None:
        super().__init__(parameters, {})
        self._step = step

    def step(self, closure: Any = None) -> Any:
        self._step()


def _config(stage: int, dtype: torch.dtype) -> dict[str, Any]:
    return {
        "train_micro_batch_size_per_gpu": 1,  # required, but only its own loader and timers use it
        "gradient_clipping": 0,
        "zero_allow_untested_optimizer": True,
        "zero_optimization": {
            "stage": stage,
            "parameter_alignment": True,
            "reduce_bucket_size": BUCKET,
        },
        # Its `bf16` setting would round the weights and batch norm's statistics.
        "torch_autocast": {
            "enabled": dtype != torch.float32,
            "dtype": "bfloat16",
            "lower_precision_safe_modules": [],  # gradients travel in float32
        },
        "timers": {"throughput": {"enabled": False}},  # they wait for the GPU
    }


def _import_deepspeed(world: World) -> ModuleType:
    os.environ["DS_ACCELERATOR"] = world.device.type
    os.environ.setdefault("LOCAL_RANK", "0")
    import deepspeed

    logging.getLogger("DeepSpeed").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", "`torch.distributed.all_gather_into_tensor` is deprecated")
    # On the CPU it would spend a minute compiling an op that only its inference uses.
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False
    backend = "nccl" if world.device.type == "cuda" else "gloo"
    start_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)  # if alone
    deepspeed.init_distributed(dist.get_backend(), auto_mpi_discovery=False, verbose=False)
    return deepspeed
