"""The part of the decoder that sees the measurement and decides, edge by edge, how far to trust it.

Its weights are shared among the edges, so a few heads give it many examples. It does not depend on
the latent, so it runs once, before the denoising loop.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad, silu

from connectome_runtime.inference.features import COLUMNS, CROSSING, NODES
from connectome_training.diffuser.template import FEATURES

GAINS = 2  # channels through which the latent reaches an edge
MESSAGES = 4  # channels that an edge shows its neighbours
CLUES = 28
BORROWED = COLUMNS.index("population_directions")
NEAR_MM = 18.0


class Pairs(nn.Module):
    """Converts between symmetric matrices [..., 90, 90] and their 4005 edges."""

    upper: Tensor
    lookup: Tensor

    def __init__(self) -> None:
        super().__init__()
        rows, columns = torch.triu_indices(NODES, NODES, 1)
        lookup = torch.zeros(NODES, NODES, dtype=torch.long)
        lookup[rows, columns] = torch.arange(1, len(rows) + 1)
        self.register_buffer("upper", rows * NODES + columns, persistent=False)
        self.register_buffer("lookup", (lookup + lookup.T).flatten(), persistent=False)

    def edges(self, matrices: Tensor) -> Tensor:
        return _pick(matrices.flatten(-2), self.upper)

    def matrices(self, edges: Tensor) -> Tensor:
        """With a zero diagonal."""
        return _pick(pad(edges, (1, 0)), self.lookup).unflatten(-1, (NODES, NODES))


def _pick(values: Tensor, index: Tensor) -> Tensor:
    """Along the last axis. PyTorch is several times faster at this when there are only two."""
    return values.flatten(0, -2).index_select(1, index).view(*values.shape[:-1], -1)


class EdgeNetwork(nn.Module):
    near: Tensor
    distance: Tensor
    crossing: Tensor
    same_side: Tensor
    mirror: Tensor
    ends: Tensor

    def __init__(self, width: int, centres: Tensor) -> None:
        super().__init__()
        self.pairs = Pairs()
        distance, crossing = torch.cdist(centres, centres), torch.from_numpy(CROSSING).float()
        same_side = 1 - crossing - torch.eye(NODES)
        fixed = {
            "near": _shares((-((distance / NEAR_MM) ** 2) / 2).exp() * same_side),
            "distance": distance / 50 - 1.5,
            "crossing": crossing,
            "same_side": same_side,
            "mirror": torch.eye(NODES)[torch.arange(NODES) ^ 1],
            "ends": torch.triu_indices(NODES, NODES, 1),
        }
        for name, value in fixed.items():
            self.register_buffer(name, value, persistent=False)
        self.from_features = nn.Sequential(nn.Dropout(0.2), nn.Linear(FEATURES, width, bias=False))
        self.from_scores = nn.Linear(len(COLUMNS) - NODES, width, bias=False)
        self.from_clues = nn.Linear(CLUES, width)
        self.first = nn.Linear(width, width)
        self.tell = nn.Linear(width, MESSAGES)
        self.hear = nn.Linear(2 * MESSAGES, width, bias=False)
        self.second = nn.Linear(width, width)
        self.head = nn.Linear(width, 3 + GAINS)
        with torch.no_grad():
            for layer in (self.from_features, self.from_scores, self.head):
                next(layer.parameters()).mul_(0.2)

    def forward(
        self,
        anatomy: Tensor,
        scores: Tensor,
        tracts: Tensor,
        prior: Tensor,
        features: Tensor,
        adjacency: Tensor,
    ) -> Tensor:
        """[batch, 5, 4005]: a first estimate, a variance, `bundles`, and the latent's gains.

        `prior` [batch, 4, 90, 90] is from `Prior.without`. All weights are log(1 + mm3).
        """
        measured, usual = anatomy[..., :NODES], prior[:, 0]
        clues = self.clues(anatomy, tracts, prior)
        clues = torch.cat([clues, self.pairs.edges(adjacency)[:, None]], 1)
        nodes = self.from_features(features) + self.from_scores(scores[..., NODES:])
        ends = nodes.index_select(1, self.ends[0]) + nodes.index_select(1, self.ends[1])
        hidden = silu(self.from_clues(clues.mT) + ends)
        hidden = hidden + silu(self.first(hidden))

        told = self.pairs.matrices(self.tell(hidden).mT)
        around = torch.cat(
            [self._linked(usual)[:, None] @ told, told.mean(-1, keepdim=True).expand_as(told)], 1
        )
        heard = self.hear(self.pairs.edges(around + around.mT).mT)
        out = self.head(hidden + silu(self.second(hidden) + heard)).mT

        coverage = anatomy[..., NODES, None]
        trusted = out[:, 0].sigmoid() * self.pairs.edges(measured - _expected(anatomy, prior))
        bundles = self.bundles(trusted.detach() * self.pairs.edges(coverage * coverage.mT), usual)
        offset = out[:, 1] * (self.pairs.edges(prior[:, 1]) + 0.2)
        estimate = self.pairs.edges(usual) + trusted + offset
        variance = (4 * (out[:, 2] / 2).tanh() - 2).exp()
        return torch.cat([torch.stack([estimate, variance, bundles], 1), out[:, 3:] + 0.3], 1)

    def clues(self, anatomy: Tensor, tracts: Tensor, prior: Tensor) -> Tensor:
        """What bears on each edge: [batch, CLUES - 1, 4005].

        Noise and misregistration move streamlines to neighbouring edges, whereas damage empties
        the whole neighbourhood. So most clues set a neighbourhood's weight beside its usual one.
        """
        measured, coverage = anatomy[..., :NODES], anatomy[..., NODES, None]
        (usual, deviation, frequency, _), expected = prior.unbind(1), _expected(anatomy, prior)
        seen, linked = coverage * coverage.mT, self._linked(usual)
        excess = (measured - expected) * seen
        # In units of 100 mm3, which keeps sums within the range of FP16.
        volumes = (torch.stack([measured, expected], 1).exp() - 1) / 100
        kernel = linked[:, None]
        one_end, roots = kernel @ volumes, (volumes + 1e-6).sqrt()
        pooled = [one_end + one_end.mT, one_end @ kernel.mT, self.near @ volumes @ self.near.T]
        pooled = [(sums + 0.01).log() / 2 + 1 for sums in (*pooled, roots @ roots / 30)]
        beside = [linked @ excess, self.near @ excess]

        def relative(among: Tensor) -> Tensor:
            """The excess of each region's edges `among` some, as a share of their usual weight."""
            total = (expected * among).sum(-1, keepdim=True)
            return (excess * among).sum(-1, keepdim=True) / (total + 3) * among

        by_region = relative(self.crossing) + relative(self.same_side)
        by_side = (excess * self.crossing).mean((1, 2), keepdim=True) * self.crossing * 4
        by_side = by_side + (excess * self.same_side).mean((1, 2), keepdim=True) * self.same_side
        clues = [
            *(measured / 2, measured.clamp(max=0.5) * 2, usual / 2, deviation, frequency, seen),
            *(self.mirror @ matrix @ self.mirror / 2 for matrix in (excess, usual)),
            expected / 2,
            *(sums[:, 0] for sums in pooled),
            *(sums[:, 0] - sums[:, 1] for sums in pooled),
            *(matrix + matrix.mT for matrix in (*beside, by_region)),
            beside[0] @ linked.mT * 2,
            (by_region - by_region.mT).abs(),
            by_side * 4,
            tracts[:, 0] * 3,
            tracts[:, 1] * 2,
            *(matrix.expand_as(measured) for matrix in (self.distance, self.crossing)),
        ]
        return self.pairs.edges(torch.stack(clues, 1))

    def bundles(self, excess: Tensor, usual: Tensor) -> Tensor:
        """The part of `excess` that neighbouring edges share. Nothing passes between the sides.

        The network shrinks whole bundles towards the population along with single edges, though two
        scans of one head agree far better on the bundles. So decoding adds some of this back.
        """
        kernel, scale = self._linked(usual), usual.clamp(max=3) + 0.15
        shared = kernel @ self.pairs.matrices(excess) @ kernel.mT
        return self.pairs.edges(shared * scale / (kernel @ scale @ kernel.mT))

    def _linked(self, usual: Tensor) -> Tensor:
        """How much each region is another's neighbour, going by the usual tracts on their side."""
        return _shares((usual.exp() - 1 + 1e-3).sqrt() * self.same_side)


def _expected(anatomy: Tensor, prior: Tensor) -> Tensor:
    """What tracking finds in the usual head, given this kind of input."""
    return prior[:, 0] + anatomy[:, :1, BORROWED, None] * (prior[:, 3] - prior[:, 0])


def _shares(weights: Tensor) -> Tensor:
    return weights / weights.sum(-1, keepdim=True)
