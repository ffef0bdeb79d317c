"""Each test fails when a torch release changes the private API that it names."""

import signal

import pytest
import torch
from torch.utils.data import DataLoader

from mcg.runtime import torch_private


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
def test_cublas_workspaces_can_be_cleared():
    assert hasattr(torch._C, "_cuda_clearCublasWorkspaces"), "torch has renamed or removed it"
    if torch.cuda.is_available():
        ones = torch.ones(64, 64, device="cuda")
        ones @ ones
        held = torch.cuda.memory_allocated()
        torch_private.clear_cublas_workspaces()
        assert torch.cuda.memory_allocated() < held, "it no longer frees the workspace"


def ignore_sigterm(_worker):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)


def test_loader_workers_can_be_killed():
    batches = iter(DataLoader(range(99), num_workers=1, worker_init_fn=ignore_sigterm))
    next(batches)
    assert hasattr(batches, "_workers"), "DataLoader's iterator has renamed `_workers`"
    torch_private.kill_loader_workers(batches)
    (worker,) = batches._workers
    worker.join(30)
    assert not worker.is_alive(), "DataLoader has another iterator class, or `_shutdown_workers`"
