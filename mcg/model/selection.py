"""IoU-aware query selection: the best-scoring tokens become the decoder's queries."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mcg.model.heads import Heads, Predictions
from mcg.model.layers import Linear, xavier
from mcg.ops.deform_attention import Shapes


def anchors(shapes: Shapes, device: torch.device) -> tuple[Tensor, Tensor]:
    """The box logits of a square at each cell's centre, whose side doubles with each level.

    Also whether each lies inside the image. A token at its very edge counts as zeros in selection.
    """
    levels = []
    for level, (height, width) in enumerate(shapes):
        y, x = torch.meshgrid(
            (torch.arange(height, device=device) + 0.5) / height,
            (torch.arange(width, device=device) + 0.5) / width,
            indexing="ij",
        )
        side = torch.full_like(x, 0.05 * 2**level)
        levels.append(torch.stack([x, y, side, side], 2).flatten(0, 1))
    cxcywh = torch.cat(levels)
    inside = ((cxcywh > 0.01) & (cxcywh < 0.99)).all(1)
    return cxcywh.logit().where(inside[:, None], torch.inf), inside


class TokenNorm(nn.LayerNorm):
    """Keeps its input's type, where autocast would widen every token of the memory to float32."""

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):
            weight, bias = self.weight.to(x.dtype), self.bias.to(x.dtype)
            return F.layer_norm(x, self.normalized_shape, weight, bias, self.eps)


def rows_of(table: Tensor, chosen: Tensor) -> Tensor:
    """(B, N, C) and (B, Q) to (B, Q, C). `take_along_dim` would fix an export's batch size."""
    return table.gather(1, chosen[..., None].expand(-1, -1, table.shape[2]))


class QuerySelection(nn.Module):
    def __init__(self, width: int, classes: int, queries: int) -> None:
        super().__init__()
        self.queries, self.anchors = queries, anchors
        self.project, self.norm = Linear(width, width), TokenNorm(width)
        self.heads = Heads(width, classes)
        xavier(self.project)

    def forward(self, memory: Tensor, shapes: Shapes) -> tuple[Tensor, Predictions]:
        """Returns the chosen tokens, (B, Q, width), and what is predicted from them."""
        anchor_logits, inside = self.anchors(tuple(shapes), self.norm.weight.device)
        # Only the chosen tokens pass a gradient, so the rest are scored without one.
        with torch.no_grad():
            scores = self.score_all(memory)
            blank = self._best_logits(self.project.bias.new_zeros(1, 1, self.project.in_features))
            scores = scores.where(inside, blank)
            chosen = scores.topk(min(self.queries, scores.shape[1])).indices
        tokens = self.norm(self.project(self.pick(memory, chosen) * inside[chosen, None]))
        box_logits = anchor_logits[chosen] + self.heads.regress(tokens)
        return tokens, Predictions(self.heads.classify(tokens), box_logits.sigmoid())

    def score_all(self, memory: Tensor) -> Tensor:
        return self._best_logits(memory)

    def pick(self, memory: Tensor, chosen: Tensor) -> Tensor:
        return rows_of(memory, chosen)

    def _best_logits(self, tokens: Tensor) -> Tensor:
        return self.heads.classify(self.norm(self.project(tokens))).amax(2)
