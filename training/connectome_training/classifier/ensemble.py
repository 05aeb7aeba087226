"""The classifier for existing matrices: their scaling, and several small models that vote."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor, nn

from connectome_training.checkpoint import Checkpoint
from connectome_training.classifier.model import GraphClassifier

LIMIT = 4.0  # standard deviations; an edge that few people have would otherwise dominate


@dataclass(frozen=True)
class Design:
    """Each of `members` inner folds trains one model of each depth. Depth 0 is a linear head."""

    depths: tuple[int, ...] = (3, 0)
    members: int = 5
    hidden: int = 16
    epochs: int = 40  # at most: each model keeps the epoch that its inner fold likes best
    noise: float = 2.0  # added to the standardised features in training


class Ensemble(nn.Module):
    mean: Tensor
    spread: Tensor
    degree: Tensor

    def __init__(self, nodes: int, classes: int, depths: list[int], hidden: int) -> None:
        super().__init__()
        self.models = nn.ModuleList(
            _cautious(GraphClassifier(nodes, nodes, classes, hidden=hidden, layers=depth))
            for depth in depths
        )
        self.register_buffer("mean", torch.zeros(nodes, nodes))
        self.register_buffer("spread", torch.ones(nodes, nodes))
        self.register_buffer("degree", torch.ones(()))

    @classmethod
    def load(cls, checkpoint: Checkpoint) -> Self:
        config = checkpoint.config
        ensemble = cls(config["nodes"], len(config["classes"]), config["depths"], config["hidden"])
        ensemble.load_state_dict(checkpoint.state)
        return ensemble.eval()

    def calibrate(self, weights: Tensor, known: Tensor) -> None:
        """Learn each edge's mean and spread from the training matrices."""
        roots, counts = _roots(weights), known.sum(0).clamp(min=1)
        self.mean = roots.sum(0) / counts
        spread = (((roots - self.mean) * known).square().sum(0) / counts).sqrt()
        self.spread = spread + 0.05 * spread.mean() + 1e-20
        self.degree = weights.abs().sum(2).mean() + 1e-30

    def graph(self, weights: Tensor, known: Tensor) -> tuple[Tensor, Tensor]:
        """The adjacency, and as each node's features how its edges differ from the usual.

        A missing edge counts as a usual one.
        """
        adjacency = (weights.abs() + (1 - known) * self.mean.square()) / self.degree
        features = ((_roots(weights) - self.mean) / self.spread).clamp(-LIMIT, LIMIT)
        return adjacency, features * known

    def forward(self, weights: Tensor, known: Tensor) -> Tensor:
        """Probabilities [batch, classes]."""
        adjacency, features = self.graph(weights, known)
        logits = torch.stack([model(adjacency, features) for model in self.models])
        return logits.mean(0).softmax(1)


def _roots(weights: Tensor) -> Tensor:
    return weights.sign() * weights.abs().sqrt()


def _cautious(model: GraphClassifier) -> GraphClassifier:
    """Start with no opinion, so that a model that learns nothing does not sway the vote."""
    with torch.no_grad():
        model.head.weight.zero_()
        model.head.bias.zero_()
        for first in list(model.layers.parameters())[:1]:
            first.mul_(0.1)  # learnt features soon outweigh the random ones
    return model
