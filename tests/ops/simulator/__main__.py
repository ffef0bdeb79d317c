"""Runs pytest with the CUDA sources, compiled for the host, serving CPU tensors.

python -m tests.ops.simulator [pytest's arguments]
"""

import os
import shlex
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import pytest
import torch

HERE = Path(__file__).parent
CSRC = HERE.parents[2] / "csrc"
TORCH = Path(torch.__file__).parent
# A misaligned vector load, which a GPU refuses and a CPU would not notice, ends the run.
CHECKS = [
    "-fsanitize=alignment,bounds,float-cast-overflow,shift,signed-integer-overflow",
    "-fno-sanitize-recover=all",
]


def build(folder):
    compiler = [
        *("g++", "-std=c++20", "-fPIC", "-Wno-attributes"),
        "-DTORCH_TARGET_VERSION=0x020b000000000000",
        *(f"-I{path}" for path in (HERE, CSRC, TORCH / "include")),
        *shlex.split(os.environ.get("CXXFLAGS", "")),
    ]
    bindings = sorted(CSRC.glob("*/binding.cpp"))
    device = ["-O1", "-include", HERE / "prelude.h", *CHECKS]
    units = {
        "bindings": (bindings, []),
        "warp": ([HERE / "warp.cpp"], ["-O1"]),
        "kernels": ([path.with_name("cuda.cu") for path in bindings], device),
    }
    for name, (sources, flags) in units.items():
        # Several files as one, since most of the time goes on the headers that they share.
        (folder / f"{name}.cpp").write_text("".join(f'#include "{path}"\n' for path in sources))
        subprocess.run([*compiler, *flags, "-c", f"{name}.cpp"], cwd=folder, check=True)
    link = ["-shared", *(f"{name}.o" for name in units), f"-L{TORCH / 'lib'}", "-ltorch_cpu"]
    subprocess.run([*compiler, *CHECKS, *link, "-o", "simulated.so"], cwd=folder, check=True)
    return folder / "simulated.so"


with TemporaryDirectory() as scratch:
    library = str(build(Path(scratch)))
    torch.ops.load_library(library)
    with patch.object(torch.ops, "load_library"):  # keeps the real libraries out
        from mcg.ops import native

    # Only CUDA has these three.
    @torch.library.impl("aten::bmm.dtype", "CPU")
    def wide_product(a, b, out_dtype):
        return a.to(out_dtype) @ b.to(out_dtype)

    @torch.library.impl("aten::cudnn_convolution_relu", "CPU")
    def convolution_relu(*arguments):
        return torch.conv2d(*arguments).relu()

    @torch.library.impl("aten::cudnn_convolution_add_relu", "CPU")
    def convolution_add_relu(x, weight, residual, alpha, *rest):
        return torch.conv2d(x, weight, *rest).add(residual, alpha=alpha).relu()

    native.LIBRARIES = {"simulated": library}
    # A fault ends the process, which must not take captured messages with it.
    with native.as_on_gpu():
        sys.exit(pytest.main(["--capture=sys", "-k", "everywhere and not cuda", *sys.argv[1:]]))
