"""Every use of torch's private API. tests/runtime/test_torch_private.py has a test for each."""

import torch
from torch.utils.data.dataloader import _MultiProcessingDataLoaderIter


def clear_cublas_workspaces() -> None:
    """Frees cuBLAS's scratch memory, so that its next call allocates it again."""
    torch._C._cuda_clearCublasWorkspaces()


def kill_loader_workers(batches: object) -> None:
    """Ends the worker processes of `iter(DataLoader(...))` now, even if they ignore SIGTERM."""
    if isinstance(batches, _MultiProcessingDataLoaderIter):
        batches._shutdown_workers()
        for worker in batches._workers:
            worker.kill()
