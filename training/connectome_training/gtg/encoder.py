"""From a graph and its subtrees to an embedding of each node."""

import torch
from torch import Tensor, nn

from connectome_training.gtg.config import Settings
from connectome_training.gtg.linear import TRANSLATION_RANK, along_rows


class Encoder(nn.Module):
    """The paper's two stages, and in the extended model a linear path beside them."""

    centre: Tensor
    spread: Tensor

    def __init__(self, nodes: int, target_nodes: int | None, settings: Settings) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(nodes, nodes))
        self.register_buffer("spread", torch.ones(1))
        self.trees = TreeEncoder(nodes, settings)
        self.aggregator = CrossTreeAggregator(nodes, settings)
        resizes = target_nodes not in (None, nodes)
        self.node_map = nn.Linear(nodes, target_nodes or nodes, bias=False) if resizes else None
        self.linear: RowPath | TranslationPath | None = None
        if settings.extended:
            width = settings.embedding
            self.linear = (
                TranslationPath(nodes, target_nodes, width)
                if target_nodes
                else RowPath(nodes, width)
            )
            for parameter in self.aggregator.project.parameters():
                nn.init.zeros_(parameter)

    def forward(self, weights: Tensor, members: Tensor, linear: Tensor | None = None) -> Tensor:
        """Embeddings [B, target nodes, width]. Training passes the `linear` part ready made."""
        features = (weights - self.centre) / self.spread
        edges = weights.abs() if self.linear else (weights != 0).to(weights.dtype)
        adjacency = edges + torch.eye(weights.shape[1], device=weights.device)
        embeddings = self.aggregator(features, self.trees(features, adjacency, members), members)
        if self.node_map:
            embeddings = self.node_map(embeddings.transpose(1, 2)).transpose(1, 2)
        if self.linear:
            embeddings = embeddings + (self.linear(weights) if linear is None else linear)
        return embeddings


class RowPath(nn.Module):
    """Holds the encoding half of a `linear.RowCode`."""

    centre: Tensor
    into: Tensor

    def __init__(self, nodes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(nodes, nodes))
        self.register_buffer("into", torch.zeros(nodes, nodes, width))

    def forward(self, weights: Tensor) -> Tensor:
        return along_rows(weights - self.centre, self.into)


class TranslationPath(nn.Module):
    """Holds a `linear.Regression`."""

    pairs: Tensor
    mean: Tensor
    down: Tensor
    up: Tensor
    bias: Tensor

    def __init__(self, nodes: int, target_nodes: int, width: int) -> None:
        super().__init__()
        first, second = torch.triu_indices(nodes, nodes, 1)
        self.shape = (target_nodes, width)
        self.register_buffer("pairs", first * nodes + second, persistent=False)
        self.register_buffer("mean", torch.zeros(len(first)))
        self.register_buffer("down", torch.zeros(len(first), TRANSLATION_RANK))
        self.register_buffer("up", torch.zeros(TRANSLATION_RANK, target_nodes * width))
        self.register_buffer("bias", torch.zeros(target_nodes * width))

    def edges(self, weights: Tensor) -> Tensor:
        return weights.flatten(1).index_select(1, self.pairs)

    def forward(self, weights: Tensor) -> Tensor:
        scores = (self.edges(weights) - self.mean) @ self.down
        return (scores @ self.up + self.bias).unflatten(1, self.shape)


class TreeEncoder(nn.Module):
    """One GCN on the subgraph of every subtree, pooled to a vector each (equations 2 and 3)."""

    def __init__(self, nodes: int, settings: Settings) -> None:
        super().__init__()
        widths = [nodes] + [settings.hidden] * (settings.layers - 1)
        self.layers = nn.ModuleList(Convolution(width, settings.hidden) for width in widths)
        self.project = nn.Linear(settings.hidden, settings.embedding)

    def forward(self, features: Tensor, adjacency: Tensor, members: Tensor) -> Tensor:
        # Subtrees are masks on one adjacency, so memory grows with N * m and not with N * N * m.
        inside = members.transpose(1, 2)
        norm = (inside * (adjacency @ inside).clamp(min=1).rsqrt())[..., None]  # [B, N, m, 1]
        hidden = features[:, :, None]
        for layer in self.layers:
            hidden = layer(hidden, adjacency, norm)
        return self.project((hidden * inside[..., None]).sum(1) / members.sum(2, keepdim=True))


class CrossTreeAggregator(nn.Module):
    """Convolutions on the bipartite graph of nodes and the subtrees that hold them (equation 4)."""

    def __init__(self, nodes: int, settings: Settings) -> None:
        super().__init__()
        hidden = settings.hidden
        self.skip = settings.extended
        self.from_nodes = nn.Linear(nodes, hidden)
        self.from_trees = nn.Linear(settings.embedding, hidden)
        self.layers = nn.ModuleList(Convolution(hidden, hidden) for _ in range(settings.layers))
        self.project = nn.Linear(hidden, settings.embedding)

    def forward(self, features: Tensor, trees: Tensor, members: Tensor) -> Tensor:
        count, nodes = members.shape[1:]
        links = nn.functional.pad(members, (0, count, nodes, 0))
        adjacency = links + links.transpose(1, 2) + torch.eye(nodes + count, device=links.device)
        norm = adjacency.sum(2).rsqrt()[..., None, None]
        hidden = torch.cat([self.from_nodes(features), self.from_trees(trees)], 1)[:, :, None]
        hidden = hidden if self.skip else hidden.relu()
        for layer in self.layers:
            update = layer(hidden, adjacency, norm)
            hidden = hidden + update if self.skip else update
        return self.project(hidden[:, :nodes, 0])


class Convolution(nn.Module):
    """A GCN layer on features [B, N, subgraphs, width]; `norm` is each degree to the power -1/2."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, features: Tensor, adjacency: Tensor, norm: Tensor) -> Tensor:
        sent = norm * self.linear(features)
        received = (adjacency @ sent.flatten(2)).unflatten(2, sent.shape[2:])
        return (norm * received + self.bias).relu()
