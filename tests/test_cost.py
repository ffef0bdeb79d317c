"""Budgets of launches and bytes for the GPU's path, which need no GPU."""

import torch

from mcg import cost

MAP = 16 * 80 * 80 * 256 * 2  # bytes of the context-guided block's output


def test_the_count_of_known_work():
    found = cost.count(lambda: (torch.empty(100, 50) @ torch.empty(50, 20)).T.relu())
    assert (found.launches, found.bytes) == (2, 4 * (5000 + 1000 + 2000 + 2 * 2000))


def test_a_training_step():
    step = cost.training_step(batch=16)
    assert 1000 < step.launches <= 2000 and 30e9 < step.bytes <= 55e9
    assert 2 * 2**30 < step.saved_bytes <= 5 * 2**30


def test_inference():
    assert 100 < cost.inference(batch=1).launches <= 220
    batch = cost.inference(batch=32)
    assert batch.launches <= 220 and 10e9 < batch.bytes <= 18.3e9


def test_the_context_guided_block_moves_little_more_than_it_must():
    # The input and the joint map are two maps each. Down 3, stencil 3, reduce 3, pool 1, gate 2.
    assert 12 * MAP <= cost.context_block(training=False).bytes <= 1.3 * 12 * MAP
    # Forward, those 12 and 6 for the norms. Backward, 19 for the norms, 4 for the stencil and 5
    # for each convolution.
    assert 45 * MAP <= cost.context_block(training=True).bytes <= 1.3 * 51 * MAP
