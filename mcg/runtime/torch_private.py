"""Every use of torch's private API. tests/runtime/test_torch_private.py has a test for each."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter

DispatchMode = TorchDispatchMode  # sees every operator that runs inside it


def clear_cublas_workspaces() -> None:
    """Frees cuBLAS's scratch memory, so that its next call allocates it again."""
    torch._C._cuda_clearCublasWorkspaces()


def kill_loader_workers(batches: object) -> None:
    """Ends the worker processes of `iter(DataLoader(...))` now, even if they ignore SIGTERM."""
    if isinstance(batches, _MultiProcessingDataLoaderIter):
        batches._shutdown_workers()
        for worker in batches._workers:
            worker.kill()


def shapes_only() -> FakeTensorMode:
    """Inside this block, new tensors have shapes but no values."""
    return FakeTensorMode(allow_non_fake_inputs=True)


def copy_all(targets: Sequence[Tensor], sources: Sequence[Tensor]) -> None:
    """Many copies in a few launches, if each pair has the same strides."""
    if targets:
        torch._foreach_copy_(list(targets), list(sources))


def linear_relu(rows: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear(rows, weight, bias).relu()` for a matrix of rows, in one call of cuBLASLt."""
    return torch._addmm_activation(bias, rows, weight.T)


def onednn_weight(weight: Tensor, geometry: Sequence[object], input_shape: torch.Size) -> Tensor:
    """A kernel laid out for `onednn_conv`. `geometry` is padding, stride, dilation and groups."""
    return torch.ops.mkldnn._reorder_convolution_weight(weight, *geometry, input_shape)


def onednn_conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    geometry: Sequence[object],
    activation: str | None,
    residual: Tensor | None,
) -> Tensor:
    """The fused convolution that torch.compile emits. With a residual, only ReLU can follow."""
    convolve = torch.ops.mkldnn._convolution_pointwise
    if residual is not None:
        return convolve.binary(x, residual, weight, bias, *geometry, "add", 1, activation, [], "")
    name = {None: "none", "silu": "swish"}.get(activation, activation)
    return convolve(x, weight, bias, *geometry, name, [], "")


def compile_whole_under_ddp() -> None:
    """Stops the compiler from cutting a graph at DistributedDataParallel's buckets."""
    from torch._dynamo import config

    config.optimize_ddp = False
