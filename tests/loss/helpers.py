import torch

from mcg.data.batches import Targets


def random_cxcywh(*shape):
    return torch.cat([0.2 + 0.6 * torch.rand(*shape, 2), 0.01 + 0.2 * torch.rand(*shape, 2)], -1)


def random_targets(counts, classes=10, budget=100, padded=None):
    batch, padded = len(counts), padded or max(budget, *counts)
    present = torch.arange(padded) < torch.tensor(counts)[:, None]
    return Targets(
        torch.randint(classes, (batch, padded)) * present,
        random_cxcywh(batch, padded) * present[..., None],
        torch.tensor(counts),
        torch.rand(batch, 2 * budget, 6),
        torch.zeros(batch, 16, 4),
    )
