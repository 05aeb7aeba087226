"""ConnectomeDiffuser's graph classifier (Algorithm 1, step 6), on dense batches."""

import torch
from torch import Tensor, nn
from torch.nn.functional import mish


def normalised_adjacency(adjacency: Tensor) -> Tensor:
    """D^-1/2 (|A| + I) D^-1/2. The weights should be on the scale of the self-loop, 1."""
    identity = torch.eye(adjacency.shape[-1], dtype=adjacency.dtype, device=adjacency.device)
    looped = adjacency.abs() + identity
    scale = looped.sum(-1, keepdim=True).rsqrt()
    return scale * looped * scale.transpose(-1, -2)


class MishLayer(nn.Module):
    """Mish(A Mish(A H W1) W2)."""

    def __init__(self, features: int, hidden: int) -> None:
        super().__init__()
        self.first = nn.Linear(features, hidden, bias=False)
        self.second = nn.Linear(hidden, hidden, bias=False)
        for linear in (self.first, self.second):
            nn.init.kaiming_normal_(linear.weight)

    def forward(self, adjacency: Tensor, nodes: Tensor) -> Tensor:
        return mish(adjacency @ self.second(mish(adjacency @ self.first(nodes))))


class GraphClassifier(nn.Module):
    """Mish layers, each averaged over the nodes, and one linear map from those averages to logits.

    With `layers=0` it is the paper's ablation: a linear head on all the nodes' features.
    """

    def __init__(
        self, nodes: int, features: int, classes: int, *, hidden: int = 32, layers: int = 3
    ) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            MishLayer(hidden if index else features, hidden) for index in range(layers)
        )
        self.head = nn.Linear(layers * hidden if layers else nodes * features, classes)

    def forward(self, adjacency: Tensor, nodes: Tensor) -> Tensor:
        """[batch, N, N] and [batch, N, features] to logits [batch, classes]."""
        if not self.layers:
            return self.head(nodes.flatten(1))
        adjacency = normalised_adjacency(adjacency)
        pooled = []
        for layer in self.layers:
            nodes = layer(adjacency, nodes)
            pooled.append(nodes.mean(1))
        return self.head(torch.cat(pooled, dim=1))
