"""Names a device, for reports."""

import platform

import torch

from mcg.runtime.console import counted


def hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    vectors, threads = torch.backends.cpu.get_cpu_capability(), torch.get_num_threads()
    return f"CPU ({platform.machine()}, {vectors}, {counted(threads, 'thread')})"
