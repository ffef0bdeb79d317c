import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch

from mcg.runtime.device import run_ahead

SECOND = torch.device("cuda", 1)


@pytest.fixture
def contexts(monkeypatch):
    """The GPUs that have a context. As in CUDA, each thread starts on GPU 0, and selecting a GPU
    or one of its streams opens a context there. torch's own context managers run on top of this.
    """
    opened, thread = set(), threading.local()

    def current():
        return getattr(thread, "index", 0)

    def select(index):
        before, thread.index = current(), getattr(index, "index", index)
        opened.add(thread.index)
        return before

    def stream(device=None):
        return SimpleNamespace(device=device or torch.device("cuda", current()))

    for name, stand_in in {
        "current_device": current,
        "current_stream": stream,
        "set_device": select,
        "set_stream": lambda stream: select(stream.device),
        "_exchange_device": select,
        "_maybe_exchange_device": lambda index: setattr(thread, "index", index),
        "_get_device_index": lambda device, *_, **__: device.index if device else current(),
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    return opened


@pytest.mark.parametrize("items", [1, 5])
@pytest.mark.parametrize("own_pool", [False, True])
def test_working_ahead_on_the_second_gpu_opens_no_context_on_the_first(contexts, items, own_pool):
    with ThreadPoolExecutor(1) as threads:
        pool = threads if own_pool else None
        used = run_ahead(lambda _: torch.cuda.current_device(), range(items), SECOND, 2, pool)
        assert list(used) == [1] * items
    assert contexts == {1}
    assert torch.cuda.current_device() == 0, "the caller's device must stay as it was"
