"""From node embeddings, and nothing else of the input, to edges."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from connectome_training.gtg.config import Settings
from connectome_training.gtg.linear import RowCode, along_rows

Pairs = Tensor | slice  # which entries of the upper triangle
ALL = slice(None)


class PairwiseDecoder(nn.Module):
    """Two MLPs on each pair of nodes: one for whether there is an edge, one for its weight."""

    first: Tensor
    second: Tensor

    def __init__(self, nodes: int, settings: Settings) -> None:
        super().__init__()
        first, second = torch.triu_indices(nodes, nodes, 1)
        self.register_buffer("first", first, persistent=False)
        self.register_buffer("second", second, persistent=False)
        self.guess = FirstGuess(nodes, settings.embedding) if settings.extended else None
        inputs = 3 * settings.embedding + (FirstGuess.HINTS if self.guess else 0)
        self.structure = _mlp(inputs, settings.hidden) if settings.structure_branch else None
        self.weight = _mlp(inputs, settings.hidden) if settings.weight_branch else None
        for branch in filter(None, (self.structure, self.weight) if self.guess else ()):
            for parameter in branch[-1].parameters():  # begin with the first guess, unchanged
                nn.init.zeros_(parameter)

    def forward(self, embeddings: Tensor, pairs: Pairs = ALL) -> tuple[Tensor, Tensor]:
        """Weights and logits, each [B, pairs]."""
        first, second = self.first[pairs], self.second[pairs]
        start: Guess | None = None
        if self.guess:
            graphs, embeddings = self.guess(embeddings)
            start = self.guess.at(graphs, first * graphs.shape[1] + second, pairs)
        one, other = embeddings.index_select(1, first), embeddings.index_select(1, second)
        features = torch.cat(
            [one, other, (one - other).abs(), *([start.hints] if start else [])], 2
        )

        if self.structure:
            logits = self.structure(features)[..., 0]
            logits = start.logits + logits if start else logits
        if not self.weight:
            return logits.sigmoid(), logits
        weights = self.weight(features)[..., 0]
        weights = start.weights + start.error * weights if start else weights
        return weights, logits if self.structure else torch.ones_like(weights)


class Guess(NamedTuple):
    weights: Tensor  # [B, pairs]
    logits: Tensor
    error: Tensor  # [pairs], the scale of a correction to the weights
    hints: Tensor  # [B, pairs, HINTS], for the MLPs


class FirstGuess(nn.Module):
    """A linear decoding, which the MLPs correct.

    Each node's embedding is in axes of its own, so this also gives the nodes profiles in common
    axes, in which their differences mean something.
    """

    HINTS = 5
    centre: Tensor
    out: Tensor
    row_mean: Tensor
    row_spread: Tensor
    error: Tensor  # per pair, like the next two: how far the guess tends to be off
    spread: Tensor  # how far people tend to be from the centre
    prior: Tensor  # the log odds of an edge

    def __init__(self, nodes: int, width: int) -> None:
        super().__init__()
        pairs = nodes * (nodes - 1) // 2
        shapes = {"centre": (nodes, nodes), "out": (nodes, width, nodes), "row_mean": (nodes,)}
        shapes |= dict.fromkeys(("error", "spread", "prior"), (pairs,))
        for name, shape in (shapes | {"row_spread": (1,)}).items():
            self.register_buffer(name, torch.ones(shape))
        self.from_row = nn.Linear(nodes, width, bias=False)
        self.from_embedding = nn.Parameter(torch.zeros(nodes, width, width))
        self.offset = nn.Parameter(torch.zeros(nodes, width))

    def forward(self, embeddings: Tensor) -> tuple[Tensor, Tensor]:
        """Graphs [B, N, N] and profiles [B, N, width]."""
        shares = along_rows(embeddings, self.out)
        graphs = self.centre + shares + shares.transpose(1, 2)
        shared = self.from_row((graphs - self.row_mean) / self.row_spread)
        # A node's own map sees few examples, so it is made to learn more slowly.
        return graphs, shared + 0.1 * along_rows(embeddings, self.from_embedding) + self.offset

    def at(self, graphs: Tensor, entries: Tensor, pairs: Pairs) -> Guess:
        """For some pairs, which are at `entries` of the flattened graphs."""
        weights = graphs.flatten(1).index_select(1, entries)
        least = 1e-3 * self.spread.mean() + 1e-6
        error, spread = self.error[pairs] + least, self.spread[pairs] + least
        certainty = (weights / error).asinh()
        hints = (
            weights.asinh(),
            certainty,
            ((weights - self.centre.flatten()[entries]) / spread).clamp(-5, 5),
            (error / (self.error.mean() + least)).log().expand_as(weights),
            (self.prior[pairs] / 3).expand_as(weights),
        )
        logits = self.prior[pairs] + certainty.abs()
        return Guess(weights, logits, self.error[pairs], torch.stack(hints, 2))

    @torch.no_grad()
    def start_from(self, code: RowCode, embeddings: Tensor, targets: Tensor) -> None:
        self.centre.copy_(code.centre)
        self.out.copy_(code.out.mT)
        rows = targets.flatten(0, 1)
        self.row_mean.copy_(rows.mean(0))
        power, axes = (part.flip(-1) for part in torch.linalg.eigh(torch.cov(rows.T)))
        self.row_spread.fill_(float(power[0].sqrt()) or 1.0)
        self.from_row.weight[: len(axes)] = axes.T[: self.from_row.out_features]

        pairs = tuple(torch.triu_indices(len(code.centre), len(code.centre), 1))
        errors = torch.zeros_like(code.centre)
        for embedding, target in zip(embeddings, targets, strict=True):
            errors += (self(embedding[None])[0][0] - target).abs()
        self.spread.copy_((targets - code.centre).abs_().mean(0)[pairs])
        self.error.copy_(errors[pairs] / len(targets) + 0.02 * self.spread)
        self.prior.copy_(((targets.count_nonzero(0) + 0.5) / (len(targets) + 1)).logit()[pairs])


def _mlp(inputs: int, hidden: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, 1))
