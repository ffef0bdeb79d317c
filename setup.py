"""Builds the CPU libraries, the CUDA library where nvcc is found, and the build info module."""

import os
import platform
import re
import shutil
import subprocess
from pathlib import Path

import pybind11
import torch
from setuptools import Extension, setup
from torch.utils import cpp_extension

CSRC = Path("csrc")
HEADERS = [str(path) for path in CSRC.rglob("*") if path.suffix in (".h", ".cuh")]
# The stable ABI of torch 2.11: one build loads under that release and every later one.
CXX_FLAGS = ["-O3", "-g0", "-fvisibility=hidden", "-DTORCH_TARGET_VERSION=0x020b000000000000"]
# Named after torch.backends.cpu.get_cpu_capability(), which picks one when the ops load.
CPU_FLAGS = {"default": []}
if platform.machine() == "x86_64":
    CPU_FLAGS["avx2"] = ["-mavx2", "-mfma"]
    CPU_FLAGS["avx512"] = ["-mavx512f", "-mavx512dq", "-mavx512vl", "-mavx512bw", "-mfma"]
# Code for x.0 runs on every x.y. The list ignores the GPU at hand, as login nodes have none.
CUDA_ARCHITECTURES = ["80", "90", "100", "120"]


def output(*command: str | Path) -> str:
    return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)


def find_nvcc() -> str | None:
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin"] if home else []
    return shutil.which(
        "nvcc", path=os.pathsep.join([*places, *os.get_exec_path(), "/usr/local/cuda/bin"])
    )


def kernel_library(name: str, launchers: str, flags: dict[str, list[str]]) -> Extension:
    sources = sorted([*CSRC.glob("*/binding.cpp"), *CSRC.glob(f"*/{launchers}")])
    return cpp_extension.CppExtension(
        f"mcg.ops._{name}",
        [str(path) for path in sources],
        depends=HEADERS,
        include_dirs=[str(CSRC.resolve())],
        extra_compile_args=flags,
        py_limited_api=True,
    )


def cuda_library(nvcc: str, architectures: list[str]) -> Extension:
    # nvcc may be a wrapper script, so ask it where its toolkit is.
    home = Path(re.findall(r"_HERE_=(.*)", output(nvcc, "--dryrun", "-c", "any.cu"))[0]).parent
    cpp_extension.CUDA_HOME = str(home)
    # The runtime is linked statically and no torch header meets nvcc, so their versions may differ.
    cpp_extension._check_cuda_version = lambda *_: None
    codes = [f"-gencode=arch=compute_{arch},code=sm_{arch}" for arch in architectures]
    codes.append("-gencode=arch=compute_80,code=compute_80")  # PTX, for any later GPU
    nvcc_flags = ["-O3", "-std=c++17", "-Xcompiler=-fvisibility=hidden", *codes]
    flags = {"cxx": [*CXX_FLAGS, "-DUSE_CUDA"], "nvcc": nvcc_flags}
    library = kernel_library("cuda", "cuda.cu", flags)
    library.library_dirs += [str(home / "lib64"), str(home / "lib")]
    library.libraries += ["cudart_static", "rt", "dl", "pthread"]
    # libtorch brings in libtorch_cuda at run time, even if the build ran under a CPU-only torch.
    library.extra_link_args += ["-Wl,--no-as-needed", "-ltorch"]
    return library


class BuildExtension(cpp_extension.BuildExtension):
    def build_extension(self, extension: Extension) -> None:
        # The libraries compile the same sources with different flags.
        shared = self.build_temp
        self.build_temp = str(Path(shared, extension.name))
        super().build_extension(extension)
        self.build_temp = shared


extensions = [
    kernel_library(f"cpu_{name}", "cpu.cpp", {"cxx": [*CXX_FLAGS, "-ffp-contract=fast", *flags]})
    for name, flags in CPU_FLAGS.items()
]
info = {"TORCH_VERSION": torch.__version__, "NVCC_VERSION": "", "CUDA_ARCHITECTURES": ""}
if nvcc := find_nvcc():
    known = output(nvcc, "--list-gpu-code").split()
    architectures = [arch for arch in CUDA_ARCHITECTURES if f"sm_{arch}" in known]
    extensions.append(cuda_library(nvcc, architectures))
    info["NVCC_VERSION"] = re.findall(r"release ([\d.]+)", output(nvcc, "--version"))[0]
    info["CUDA_ARCHITECTURES"] = ",".join(f"sm_{arch}" for arch in architectures)
extensions.append(
    Extension(
        "mcg.ops._build_info",
        [str(CSRC / "build_info.cpp")],
        include_dirs=[pybind11.get_include()],
        extra_compile_args=["-O0", "-g0", *(f'-DMCG_{key}="{text}"' for key, text in info.items())],
    )
)

setup(ext_modules=extensions, cmdclass={"build_ext": BuildExtension})
