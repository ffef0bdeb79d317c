"""IoU-aware query selection: the best-scoring tokens become the decoder's queries."""

import torch
from torch import Tensor, nn

from mcg.model.heads import Heads, Predictions
from mcg.model.layers import Linear, xavier
from mcg.ops.deform_attention import Shapes


def anchors(shapes: Shapes, device: torch.device) -> Tensor:
    """(tokens, 4) cxcywh: a square at each cell's centre, whose side doubles with each level."""
    levels = []
    for level, (height, width) in enumerate(shapes):
        y, x = torch.meshgrid(
            (torch.arange(height, device=device) + 0.5) / height,
            (torch.arange(width, device=device) + 0.5) / width,
            indexing="ij",
        )
        side = torch.full_like(x, 0.05 * 2**level)
        levels.append(torch.stack([x, y, side, side], 2).flatten(0, 1))
    return torch.cat(levels)


class QuerySelection(nn.Module):
    def __init__(self, width: int, classes: int, queries: int) -> None:
        super().__init__()
        self.queries = queries
        self.project, self.norm = Linear(width, width), nn.LayerNorm(width)
        self.heads = Heads(width, classes)
        xavier(self.project)

    def forward(self, memory: Tensor, shapes: Shapes) -> tuple[Tensor, Predictions]:
        """Returns the chosen tokens, (B, Q, width), and what is predicted from them."""
        cxcywh = anchors(shapes, memory.device)
        inside = ((cxcywh > 0.01) & (cxcywh < 0.99)).all(1, keepdim=True)
        # Only the chosen tokens pass a gradient, so the rest are scored without one.
        with torch.no_grad():
            scores = self.best_logits(memory).where(inside[:, 0], self.blank_logit(memory))
            chosen = scores.topk(min(self.queries, memory.shape[1])).indices
        tokens = memory.take_along_dim(chosen[..., None], 1) * inside[chosen]
        tokens = self.norm(self.project(tokens))
        box_logits = cxcywh.logit().where(inside, torch.inf)[chosen] + self.heads.regress(tokens)
        return tokens, Predictions(self.heads.classify(tokens), box_logits.sigmoid())

    def best_logits(self, tokens: Tensor) -> Tensor:
        return self.heads.classify(self.norm(self.project(tokens))).amax(2)

    def blank_logit(self, memory: Tensor) -> Tensor:
        """Tokens at the image's edge count as zeros."""
        return self.best_logits(torch.zeros_like(memory[:1, :1]))
