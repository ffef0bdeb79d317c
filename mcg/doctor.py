"""What is built, and whether each op agrees with its reference on this machine."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch

from mcg.ops import _build_info, native
from mcg.ops.case import CPU_DTYPES, GPU_DTYPES, TOLERANCE, Case, error
from mcg.ops.cases import EVERY_OP


@dataclass(frozen=True)
class Finding:
    subject: str
    detail: str
    fix: str | None = None  # set when something is wrong


def examine() -> Iterator[Finding]:
    yield Finding("torch", f"{torch.__version__}; the ops were built with {_build_info.torch}")
    yield Finding("C++ compiler", _build_info.compiler)
    nvcc = f"{_build_info.nvcc}, for {_build_info.cuda_architectures}"
    yield Finding("nvcc", nvcc if _build_info.nvcc else "not found when the ops were built")
    for name, path in native.LIBRARIES.items():
        yield Finding(f"library {name}", path)
    yield Finding("cpu", f"{native.CPU_BUILD} kernels, {torch.get_num_threads()} thread(s)")
    yield from check_ops("cpu", CPU_DTYPES)
    if not torch.cuda.is_available():
        yield Finding("cuda", "torch finds no GPU, so no CUDA kernel was run")
    for index in range(torch.cuda.device_count() if torch.cuda.is_available() else 0):
        device, problem = f"cuda:{index}", native.cuda_problem(index)
        fix = problem and f"{device} runs the slower reference ops: {problem}"
        yield Finding(device, torch.cuda.get_device_name(index), fix)
        if not problem:
            yield from check_ops(device, GPU_DTYPES)


def check_ops(device: str, dtypes: tuple[torch.dtype, ...]) -> Iterator[Finding]:
    """For each op, the largest relative error in its output, gradients and statistics."""
    fix = f"an op is wrong on {device}. To rebuild it, {native.REBUILD}"
    for name, make in EVERY_OP.items():
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            case = make()
        try:
            errors = {dtype: _worst_error(case.to(device, dtype)) for dtype in dtypes}
        except RuntimeError as failure:
            yield Finding(f"  {name}", str(failure).partition("\n")[0], fix)
        else:
            listed = (f"{str(t).removeprefix('torch.')} {e:.0e}" for t, e in errors.items())
            agrees = all(errors[dtype] <= TOLERANCE[dtype] for dtype in dtypes)
            yield Finding(f"  {name}", f"error: {', '.join(listed)}", None if agrees else fix)


def _worst_error(case: Case) -> float:
    expected = case.expected()
    return max(error(tensor, expected[name]) for name, tensor in case.results().items())
