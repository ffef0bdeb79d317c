"""IoU-aware query selection: the best-scoring tokens become the decoder's queries."""

import torch
from torch import Tensor, nn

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


def rows_of(table: Tensor, chosen: Tensor) -> Tensor:
    """(B, N, C) and (B, Q) to (B, Q, C). `take_along_dim` would fix an export's batch size."""
    return table.gather(1, chosen[..., None].expand(-1, -1, table.shape[2]))


class QuerySelection(nn.Module):
    def __init__(self, width: int, classes: int, queries: int) -> None:
        super().__init__()
        self.queries = queries
        self.project, self.norm = Linear(width, width), nn.LayerNorm(width)
        self.heads = Heads(width, classes)
        xavier(self.project)

    def forward(self, memory: Tensor, shapes: Shapes) -> tuple[Tensor, Predictions]:
        """Returns the chosen tokens, (B, Q, width), and what is predicted from them."""
        anchor_logits, inside = anchors(shapes, memory.device)
        # Only the chosen tokens pass a gradient, so the rest are scored without one.
        with torch.no_grad():
            chosen = self.choose(self.score(memory), inside, self.score_of_zeros())
        projected = self.project(rows_of(memory, chosen) * inside[chosen, None])
        return self.predict(self.norm(projected), anchor_logits[chosen])

    def choose(self, scores: Tensor, inside: Tensor, outside_score: Tensor) -> Tensor:
        return scores.where(inside, outside_score).topk(min(self.queries, scores.shape[1])).indices

    def predict(self, tokens: Tensor, anchor_logits: Tensor) -> tuple[Tensor, Predictions]:
        box_logits = anchor_logits + self.heads.regress(tokens)
        return tokens, Predictions(self.heads.classify(tokens), box_logits.sigmoid())

    def score_of_zeros(self) -> Tensor:
        return self.score(self.project.bias.new_zeros(1, 1, self.project.in_features))

    def score(self, tokens: Tensor) -> Tensor:
        return self.heads.classify(self.norm(self.project(tokens))).amax(2)
