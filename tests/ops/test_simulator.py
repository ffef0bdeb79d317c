"""The CUDA sources, run without a GPU."""

import ctypes
import subprocess
import sys

import torch

from mcg.ops import cases, native
from tests.ops.harness import SIMULATED, everywhere, misaligned_channels_last


def test_the_cuda_sources_agree_with_the_references(pytestconfig):
    command = [sys.executable, "-m", "tests.ops.simulator", "tests/ops", "-qx"]
    subprocess.run(command, cwd=pytestconfig.rootpath, check=True)


def launch_of(case, dtype, backward=False):
    """Channels a thread, threads a team and teams, of the last kernel that the case launches."""
    case = case.to("cpu", dtype) if dtype else case
    case.results() if backward else case()
    library = ctypes.CDLL(native.LIBRARIES["simulated"])
    lanes, team, threads = (ctypes.c_int64 * 3).in_dll(library, "last_launch")
    return lanes, team, threads / team


if SIMULATED:

    @everywhere
    def test_launch_shapes(device, dtype):
        """A silent fall to single channels would be right, but several times slower."""
        wide, points = 16 // dtype.itemsize, 2 * 5 * 7 * 9
        assert launch_of(cases.deform_conv(channels=512), dtype) == (wide, 16, points)
        assert launch_of(cases.deform_conv(channels=7), dtype) == (1, 7, points)
        assert launch_of(cases.deform_conv(channels=64), dtype, True) == (4, 16, points)
        assert launch_of(cases.attention(), dtype) == (wide, 32 // wide, 20)
        assert launch_of(cases.attention(channels=7), dtype, True) == (1, 4, 20)
        assert launch_of(cases.assignment(), dtype) == (1, 320, 3)
        assert launch_of(cases.levels(), dtype) == (wide, 16 // wide, 40)
        for case in (cases.norm_silu, cases.batch_norm, cases.halves):
            assert launch_of(case(), dtype)[:2] == (wide, 256)
        with torch.no_grad():
            assert launch_of(cases.joint_context(training=False), dtype)[:2] == (4, 256)
        case = cases.norm_silu().to(device, dtype)
        case.inputs["x"] = misaligned_channels_last(case.inputs["x"])
        assert launch_of(case, None)[:2] == (1, 256)
