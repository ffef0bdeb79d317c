"""Each test fails when a torch release changes the private API that it names."""

import signal

import pytest
import torch
from torch.utils.data import DataLoader

from mcg.runtime import torch_private


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
def test_cublas_workspaces_can_be_cleared():
    assert hasattr(torch._C, "_cuda_clearCublasWorkspaces"), "torch has renamed or removed it"


@pytest.mark.gpu
def test_clearing_cublas_workspaces_frees_memory():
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


def test_shapes_only_allocates_nothing():
    with torch_private.shapes_only():
        assert (torch.ones(2**20, 2**20) + torch.tensor(1)).shape == (2**20, 2**20)


def test_a_dispatch_mode_sees_operators():
    class Names(torch_private.DispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            seen.append(op.name())
            return op(*args, **kwargs or {})

    seen, x = [], torch.ones(2)
    with Names():
        x.sin()
    assert seen == ["aten::sin"]


def test_many_tensors_copy_at_once_and_change_type():
    targets = [torch.zeros(n, dtype=torch.bfloat16) for n in (2, 3)]
    torch_private.copy_all(targets, [torch.ones(2), torch.full((3,), 2.0)])
    assert torch.cat(targets).tolist() == [1, 1, 2, 2, 2]


def test_a_linear_layer_takes_its_relu():
    rows, weight, bias = torch.randn(5, 8), torch.randn(4, 8), torch.randn(4)
    torch.testing.assert_close(
        torch_private.linear_relu(rows, weight, bias), (rows @ weight.T + bias).relu()
    )


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
def test_onednn_fuses_a_convolution():
    x, residual = (
        torch.randn(1, 8, 4, 4).contiguous(memory_format=torch.channels_last) for _ in range(2)
    )
    weight, bias, geometry = torch.randn(8, 8, 3, 3), torch.randn(8), ([1, 1], [1, 1], [1, 1], 1)
    packed, plain = (
        torch_private.onednn_weight(weight, geometry, x.shape),
        torch.conv2d(x, weight, bias, padding=1),
    )
    found = [
        torch_private.onednn_conv(x, packed, bias, geometry, *rest)
        for rest in (("silu", None), ("relu", residual))
    ]
    torch.testing.assert_close(
        found, [plain * plain.sigmoid(), (plain + residual).relu()], atol=1e-4, rtol=0
    )


def test_the_compiler_can_be_told_to_ignore_ddp():
    with torch._dynamo.config.patch(optimize_ddp=True):
        torch_private.compile_whole_under_ddp()
        assert torch._dynamo.config.optimize_ddp is False
