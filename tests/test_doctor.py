import subprocess
import sys

import pytest
import torch

from mcg.ops import deform_attention, native
from mcg.ops.cases import EVERY_OP


def test_a_healthy_machine(cli):
    status, out, _ = cli("doctor")
    assert status == 0
    assert all(f"  {op} " in out for op in EVERY_OP)
    assert native.LIBRARIES[f"cpu_{native.CPU_BUILD}"] in out
    assert out.endswith("Every op agrees with its reference.\n")


def crash(*_):
    raise RuntimeError("mcg: CUDA launch: no kernel image\nmore detail")


@pytest.mark.parametrize("fault", [lambda *_: (0, 0, 0), crash], ids=["wrong", "crash"])
def test_a_faulty_gradient_is_named_with_the_mend(cli, monkeypatch, fault):
    right = deform_attention._attend_backward
    monkeypatch.setattr(
        deform_attention,
        "_attend_backward",
        lambda *args: [grad * by for grad, by in zip(right(*args), fault(), strict=True)],
    )
    status, out, err = cli("doctor")
    assert status == 2
    assert {line.split()[0] for line in out.splitlines() if "FAILED" in line} == {
        "deformable_attention"
    }
    assert native.REBUILD in err


def test_a_gpu_that_cannot_use_the_kernels(cli, monkeypatch):
    assert cli("doctor")[0] == 0  # lets torch look at the real devices first
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda _: "Some GPU")
    monkeypatch.setattr(native, "cuda_problem", lambda _: "put nvcc on the PATH")
    status, out, err = cli("doctor")
    assert status == 2
    assert "Some GPU  FAILED" in out
    assert "cuda:0 runs the slower reference ops: put nvcc on the PATH." in err


@pytest.mark.parametrize("origin", [None, __file__], ids=["missing", "broken"])
def test_a_cpu_library_that_does_not_load(origin, pytestconfig):
    script = f"""
import importlib.util, types, torch
find, spec = importlib.util.find_spec, types.SimpleNamespace(origin={origin!r})
importlib.util.find_spec = lambda name, *rest: spec if "._cpu" in name else find(name, *rest)
from mcg.cli import main
main(["doctor"])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    assert done.returncode == 2
    assert native.REBUILD in done.stderr and "Traceback" not in done.stderr
