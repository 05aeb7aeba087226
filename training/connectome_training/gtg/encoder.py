"""From a graph and its subtrees to an embedding of each node."""

from collections.abc import Callable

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
        embeddings = self.aggregator(features, self.trees(features, weights, members), members)
        if self.node_map:
            embeddings = self.node_map(embeddings.transpose(1, 2)).transpose(1, 2)
        if self.linear:
            linear = self.linear(weights) if linear is None else linear
            return linear + 0.3 * embeddings  # at full speed the GCNs overfit small cohorts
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
        self.size, self.weighted = settings.subtrees.largest(nodes), settings.extended
        widths = [nodes] + [settings.hidden] * (settings.layers - 1)
        self.layers = nn.ModuleList(Convolution(width, settings.hidden) for width in widths)
        self.project = nn.Linear(settings.hidden, settings.embedding)

    def forward(self, features: Tensor, weights: Tensor, members: Tensor) -> Tensor:
        # Each subtree is padded to the largest size possible, with nodes that are not `present`.
        present, nodes = members.topk(self.size, dim=2)
        entries = nodes[..., None] * weights.shape[1] + nodes[:, :, None]
        edges = weights.flatten(1).gather(1, entries.flatten(1)).view_as(entries)
        edges = edges.abs() if self.weighted else (edges != 0).to(edges.dtype)
        edges = edges * present[..., None] * present[:, :, None]
        adjacency = edges + torch.eye(self.size, device=edges.device)
        norm = adjacency.sum(3, keepdim=True).rsqrt()
        adjacency = norm * adjacency * norm.transpose(2, 3)

        def from_whole_graph(sent: Tensor) -> Tensor:
            rows = nodes.flatten(1)[..., None].expand(-1, -1, sent.shape[2])
            return adjacency @ sent.gather(1, rows).unflatten(1, nodes.shape[1:])

        hidden = features
        for depth, layer in enumerate(self.layers):
            hidden = layer(hidden, adjacency.matmul if depth else from_whole_graph)
        return self.project((hidden * present[..., None]).sum(2) / present.sum(2, keepdim=True))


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
        nodes = members.shape[2]
        norm = (1 + torch.cat([members.sum(1), members.sum(2)], 1)).rsqrt()[..., None]

        def propagate(sent: Tensor) -> Tensor:
            sent = norm * sent
            received = [members.transpose(1, 2) @ sent[:, nodes:], members @ sent[:, :nodes]]
            return norm * (sent + torch.cat(received, 1))

        hidden = torch.cat([self.from_nodes(features), self.from_trees(trees)], 1)
        hidden = hidden if self.skip else hidden.relu()
        for layer in self.layers:
            update = layer(hidden, propagate)
            hidden = hidden + update if self.skip else update
        return self.project(hidden[:, :nodes])


class Convolution(nn.Module):
    """A GCN layer. `propagate` multiplies by the normalised adjacency, with self-loops."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs, bias=False)
        self.bias = nn.Parameter(torch.zeros(outputs))
        nn.init.xavier_uniform_(self.linear.weight)

    def forward(self, features: Tensor, propagate: Callable[[Tensor], Tensor]) -> Tensor:
        return (propagate(self.linear(features)) + self.bias).relu()
