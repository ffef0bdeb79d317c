"""Loads the compiled kernels, and decides which tensors they serve."""

import ctypes
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec

import torch
from torch import Tensor

from mcg.runtime.console import notice

REBUILD = "run `pip install --force-reinstall --no-deps .` in the source folder"

LIBRARIES: dict[str, str] = {}  # the path of each one that is loaded

kernels = torch.ops.mcg_kernels
_reference_only = _as_on_gpu = False


def _load(name: str) -> bool:
    spec = find_spec(f"mcg.ops._{name}")
    if spec is None or spec.origin is None:
        return False
    torch.ops.load_library(spec.origin)
    LIBRARIES[name] = spec.origin
    return True


def _load_cpu() -> str:
    for name in (torch.backends.cpu.get_cpu_capability().lower(), "default"):
        try:
            if _load(f"cpu_{name}"):
                return name
        except OSError as error:
            reason = error.__cause__ or error
            raise ImportError(f"mcg's ops do not load ({reason}). To fix it, {REBUILD}") from error
    raise ImportError(f"mcg's ops are not built: {REBUILD}")


def _load_cuda() -> str | None:
    """Why the library is not loaded, if it is not. Loading does not start CUDA."""
    if not torch.version.cuda:
        return "this build of torch has no CUDA"
    try:
        if not _load("cuda"):
            return f"the CUDA kernels were not built. Put nvcc on the PATH and {REBUILD}"
    except OSError as error:
        return f"the CUDA kernels do not load ({error.__cause__ or error}). To fix it, {REBUILD}"
    return None


CPU_BUILD = _load_cpu()
CUDA_LOAD_PROBLEM = _load_cuda()


def _driver_problem() -> str | None:
    """The library carries nvcc's CUDA runtime, which may be newer than torch's and the driver."""
    ask = ctypes.CDLL(LIBRARIES["cuda"]).mcg_driver_problem
    ask.restype = ctypes.c_char_p
    if (answer := ask()) is None:
        return None
    return (
        f"the CUDA kernels cannot start ({answer.decode()}). Update the NVIDIA driver, or put "
        f"nvcc {torch.version.cuda} on the PATH and {REBUILD}"
    )


@cache
def cuda_problem(device: int) -> str | None:
    """Why a GPU cannot use the kernels, with the fix; None if it can."""
    major, minor = torch.cuda.get_device_capability(device)
    if torch.version.hip or major < 8:
        return (
            f"the kernels need an NVIDIA GPU of compute capability 8.0 or later, and "
            f"{torch.cuda.get_device_name(device)} has {major}.{minor}"
        )
    return CUDA_LOAD_PROBLEM or _driver_problem()


@cache
def _notice_once(problem: str) -> None:
    notice(f"mcg is using its slower reference ops: {problem}.")


def cuda_ready(device: int) -> bool:
    if problem := cuda_problem(device):
        _notice_once(problem)
    return problem is None


def has_kernel(tensor: Tensor) -> bool:
    if _reference_only:
        return False
    if not tensor.is_cuda:
        return tensor.device.type == "cpu"
    if torch.compiler.is_compiling():
        from mcg.ops.compiling import constant_cuda_ready  # imports the compiler, which is slow

        return tensor.dtype != torch.float64 and constant_cuda_ready(tensor.device.index)
    return tensor.dtype != torch.float64 and cuda_ready(tensor.device.index)


def on_gpu(tensor: Tensor) -> bool:
    """Every choice between the CPU's way and the GPU's asks here."""
    return tensor.is_cuda or _as_on_gpu


def simulating() -> bool:
    return _as_on_gpu


@contextmanager
def as_on_gpu() -> Iterator[None]:
    """Inside this block CPU tensors take the GPU's way, so that it can be simulated or counted."""
    global _as_on_gpu
    before, _as_on_gpu = _as_on_gpu, True
    try:
        yield
    finally:
        _as_on_gpu = before


@contextmanager
def reference_ops() -> Iterator[None]:
    """Inside this block, every op in the process runs as plain PyTorch."""
    global _reference_only
    before, _reference_only = _reference_only, True
    try:
        yield
    finally:
        _reference_only = before


def real(tensor: Tensor) -> Tensor:
    """Coordinates, statistics and sums are never narrower than float32."""
    return tensor.to(real_dtype(tensor))


def real_dtype(tensor: Tensor) -> torch.dtype:
    return torch.promote_types(tensor.dtype, torch.float32)


def storable(tensor: Tensor) -> Tensor:
    """The tensor in a type that its device's kernels take."""
    taken = on_gpu(tensor) or (tensor.dtype == torch.bfloat16 and CPU_BUILD == "avx512")
    return tensor if taken else real(tensor)


def autocast_dtype(tensor: Tensor) -> torch.dtype:
    """The type that a convolution would give this tensor."""
    device = tensor.device.type
    if device != "meta" and torch.is_autocast_enabled(device) and tensor.dtype != torch.float64:
        return torch.get_autocast_dtype(device)
    return tensor.dtype


def to_nhwc(nchw: Tensor) -> Tensor:
    """Free for a channels-last tensor, as is the way back."""
    return nchw.permute(0, 2, 3, 1).contiguous()


def to_nchw(nhwc: Tensor) -> Tensor:
    return nhwc.permute(0, 3, 1, 2)


def check_atomics_allowed(tensor: Tensor, op: str) -> None:
    if on_gpu(tensor) and torch.are_deterministic_algorithms_enabled():
        message = (
            f"The backward pass of {op} adds in no fixed order on a GPU, but "
            "torch.use_deterministic_algorithms(True) is set. Unset it, or run on the CPU."
        )
        if not torch.is_deterministic_algorithms_warn_only_enabled():
            raise RuntimeError(message)
        warnings.warn(message, stacklevel=2)
