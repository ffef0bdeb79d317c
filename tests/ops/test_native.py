"""Loading the libraries, and the notice for a GPU that cannot use them."""

import ctypes
import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from mcg.ops import _build_info, native

BUILDS = ["default", "avx2", "avx512"]
cuda_built = pytest.mark.skipif(
    not (_build_info.nvcc and torch.version.cuda), reason="needs nvcc and a CUDA build of torch"
)


@pytest.mark.parametrize("build", BUILDS)
def test_the_other_cpu_builds(build, pytestconfig):
    if BUILDS.index(build) >= BUILDS.index(native.CPU_BUILD):
        pytest.skip("the other tests run on this build, or the processor cannot")
    script = (
        "import sys, pytest; from mcg.ops import native;"
        f"assert native.CPU_BUILD == {build!r};"
        "sys.exit(pytest.main(['tests/ops', '-qx', '-k', 'everywhere and not cuda and not any_']))"
    )
    environment = os.environ | {"ATEN_CPU_CAPABILITY": build}
    subprocess.run(
        [sys.executable, "-c", script], env=environment, cwd=pytestconfig.rootpath, check=True
    )


@cuda_built
def test_the_cuda_library_loads_and_has_every_kernel():
    assert native.CUDA_LOAD_PROBLEM is None
    ctypes.CDLL(native.LIBRARIES["cuda"], os.RTLD_NOW)  # every symbol resolves
    names = [n for n in torch._C._dispatch_get_all_op_names() if n.startswith("mcg_kernels::")]
    assert names
    assert all(torch._C._dispatch_has_kernel_for_dispatch_key(name, "CUDA") for name in names)


@pytest.fixture
def fake_gpu(monkeypatch):
    """Returns a stand-in for a tensor on a GPU of the given compute capability."""

    def tensor(capability):
        monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: capability)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")
        return SimpleNamespace(is_cuda=True, dtype=torch.float32, device=torch.device("cuda:0"))

    def forget():
        native.cuda_problem.cache_clear()
        native._notice_once.cache_clear()

    forget()
    yield tensor
    forget()


def the_one_notice(tensor, capsys):
    assert not native.has_kernel(tensor)
    assert not native.has_kernel(tensor)
    (line,) = capsys.readouterr().err.splitlines()
    assert "slower reference ops" in line
    return line


def test_notice_for_an_old_gpu(fake_gpu, capsys):
    assert "8.0 or later, and Some GPU has 7.5" in the_one_notice(fake_gpu((7, 5)), capsys)


@pytest.mark.parametrize(("exists", "words"), [(False, "Put nvcc on"), (True, "do not load")])
def test_notice_for_a_missing_or_broken_library(
    fake_gpu, capsys, monkeypatch, tmp_path, exists, words
):
    (tmp_path / "broken.so").write_text("not a library")
    spec = SimpleNamespace(origin=str(tmp_path / "broken.so")) if exists else None
    monkeypatch.setattr(native, "find_spec", lambda _: spec)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(native, "CUDA_LOAD_PROBLEM", native._load_cuda())
    line = the_one_notice(fake_gpu((9, 0)), capsys)
    assert words in line and native.REBUILD in line


@cuda_built
@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no working driver")
def test_notice_for_an_unfit_driver(fake_gpu, capsys):
    assert "Update the NVIDIA driver" in the_one_notice(fake_gpu((9, 0)), capsys)


def test_the_compiler_takes_a_gpus_readiness_as_a_constant(fake_gpu):
    on_old_gpu = fake_gpu((7, 5))

    @torch.compile(fullgraph=True, backend="eager")
    def step(x):
        return x + 1 if native.has_kernel(on_old_gpu) else x - 1

    assert step(torch.zeros(1)) == -1


def test_ops_that_were_never_built(monkeypatch):
    monkeypatch.setattr(native, "find_spec", lambda _: None)
    with pytest.raises(ImportError, match="not built: run `pip install"):
        native._load_cpu()
