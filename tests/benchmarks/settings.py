"""The ways to run one piece of work: eager or compiled, graphed or not, in either layout."""

import re

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from mcg.ops.case import error

LAYOUTS = {"NCHW": torch.contiguous_format, "channels-last": torch.channels_last}


def gpu(*row):
    return pytest.param("cuda", *row, marks=pytest.mark.gpu)


def graphed(call, inputs):
    """`call`, which returns a tensor or several, as the replay of a CUDA graph.

    A graph that misses some work looks fast, so the replay is checked on changed `inputs`.
    """
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            call()
    torch.cuda.current_stream().wait_stream(stream)
    with torch.cuda.graph(graph):
        captured = call()
    with torch.no_grad():
        for tensor in inputs:
            tensor.copy_(tensor.flip(-1))
    graph.replay()
    found = [result if torch.is_tensor(result) else result[0] for result in (captured, call())]
    assert error(*(tensor.detach() for tensor in found)) < 0.05, "the graph replays wrongly"

    def replay(_alive=(call, captured)):  # the graph holds only the tensors' addresses
        graph.replay()

    return replay


def kernel_profile(call, most=12):
    """One call's launches, and the kernels that take longest: name, launches and milliseconds."""
    with profile(activities=[ProfilerActivity.CUDA]) as profiled:
        call()
        torch.cuda.synchronize()
    kernels = [one for one in profiled.key_averages() if one.device_type.name == "CUDA"]
    kernels.sort(key=lambda one: -one.device_time_total)
    rows = [
        (re.sub(r"void |at::native::", "", one.key)[:100], one.count, one.device_time_total / 1e3)
        for one in kernels[:most]
    ]
    return {"launches": sum(one.count for one in kernels), "kernels": rows}
