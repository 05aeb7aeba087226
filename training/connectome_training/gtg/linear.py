"""Linear paths into and out of the embeddings, solved in closed form before any gradient step.

They start the model at a good solution, so the networks have only to learn what is not linear.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from connectome_training.splits import cross_validation

SHRINKAGE = 0.05  # of each row's covariance, towards its diagonal
FLOOR = 1e-4  # the share of an edge's variance that is never taken as explained
PLAIN_ROUNDS, SHARING_ROUNDS = 4, 16
TRANSLATION_RANK = 64


@dataclass(frozen=True, eq=False)
class RowCode:
    """Node i's embedding is `(row - centre[i]) @ into[i]`; `out[i]` gives its share of the row."""

    centre: Tensor  # [N, N]
    into: Tensor  # [N, N, width]
    out: Tensor  # [N, N, width]


@dataclass(frozen=True, eq=False)
class Regression:
    """Embeddings of the target are `(edges - mean) @ down @ up + bias`."""

    mean: Tensor
    down: Tensor
    up: Tensor
    bias: Tensor


def along_rows(rows: Tensor, maps: Tensor) -> Tensor:
    """Apply each node's own matrix [N, a, b] to its row of `rows` [B, N, a]."""
    return (rows.transpose(0, 1) @ maps).transpose(0, 1)


def fit_row_code(graphs: Tensor, width: int) -> RowCode:
    """A weighted PCA of each node's row, in which the two ends of an edge share it out.

    Plain PCA would describe every edge twice. Here each round moves a node's attention to the
    edges that their other end leaves unexplained, with the weights that minimise absolute error.
    """
    count, nodes, _ = graphs.shape
    centre = graphs.median(0).values
    rows = (graphs - centre).transpose(0, 1)
    variance = rows.square().mean(1)
    level = float(variance.mean()) or 1.0
    variance += 1e-6 * level

    def covariance_times(basis: Tensor) -> Tensor:
        sample = rows.mT @ (rows @ basis)
        return sample.mul_((1 - SHRINKAGE) / count).addcmul_(SHRINKAGE * variance[..., None], basis)

    shape, seeded = (nodes, nodes, min(width, nodes)), torch.Generator().manual_seed(0)
    product = covariance_times(torch.randn(shape, generator=seeded))
    attention = torch.ones(nodes, nodes)
    for done in range(PLAIN_ROUNDS + SHARING_ROUNDS):
        basis = torch.linalg.qr(attention[..., None] * product).Q
        product = covariance_times(basis)
        power, axes = (part.flip(-1) for part in torch.linalg.eigh(basis.mT @ product))
        power = power.clamp(min=1e-8 * level + 1e-6 * power[:, :1])[:, None]
        loadings = product @ (axes * power.rsqrt())
        left = (variance - loadings.square().sum(-1)).clamp(min=0) + FLOOR * variance
        left_by_both = 1 / (1 / left + 1 / left.T)
        if done >= PLAIN_ROUNDS:
            attention = (left_by_both / left).square() * left_by_both.rsqrt()
            attention /= attention.amax(1, keepdim=True)

    # Embeddings get unit variance, but for directions that hardly varied and could blow up later.
    spread = (power + 1e-3 * level).sqrt()
    into = basis @ (axes / spread)
    out = loadings * (spread * power.rsqrt()) * (left_by_both / left)[..., None]
    padding = (0, width - shape[-1])
    return RowCode(centre, *(torch.nn.functional.pad(part, padding) for part in (into, out)))


def fit_translation(
    edges: Tensor, targets: Tensor, people: np.ndarray, width: int
) -> tuple[Regression, RowCode, Tensor]:
    """Ridge regression from source edges to target graphs, by way of the target's embeddings.

    Also returns each example's embeddings as predicted without its person. The networks train on
    those, or they would learn to trust the regression too far.
    """
    mean, spread, usual = edges.mean(0), edges.std(0, correction=0), targets.mean(0)
    wanted = (targets - usual).flatten(1)
    folds = [split.test for split in cross_validation(people, min(20, len(set(people))))]
    equal = torch.where(spread > 1e-6, 1 / spread, 0)
    # In some data, edges that are steady across people say more than those that come and go.
    steadiness = mean.abs() * equal
    steady = equal * (steadiness.clamp(max=float(np.quantile(steadiness, 0.95))).square() + 0.1)
    ridges = ((gain, _Ridge((edges - mean) * gain, wanted, folds)) for gain in (equal, steady))
    gain, ridge = min(ridges, key=lambda pair: pair[1].error)
    fitted = usual + (ridge.left * ridge.singular @ ridge.slopes).view_as(targets)
    code = fit_row_code(fitted, width)

    def embedded(differences: Tensor) -> Tensor:
        return along_rows(differences.view(-1, *usual.shape), code.into).flatten(1)

    slopes = embedded(ridge.slopes)
    up = torch.linalg.svd(ridge.singular[:, None] * slopes, full_matrices=False).Vh[
        :TRANSLATION_RANK
    ]
    down = gain[:, None] * (ridge.right.T @ (slopes @ up.T))
    bias = embedded(usual - code.centre)[0]
    unseen = embedded(wanted - ridge.unseen_errors) @ up.T @ up + bias
    padding = TRANSLATION_RANK - len(up)
    down, up = (torch.nn.functional.pad(part, (0, padding)) for part in (down, up.T))
    return Regression(mean, down, up.T, bias), code, unseen.view(len(edges), -1, width)


class _Ridge:
    """Ridge regression of centred data, with the penalty that best predicts each fold unseen."""

    def __init__(self, inputs: Tensor, wanted: Tensor, folds: list[np.ndarray]) -> None:
        left, singular, right = torch.linalg.svd(inputs, full_matrices=False)
        projected = left.T @ wanted

        def unseen_errors(penalty: Tensor) -> Tensor:
            kept = left * singular.square() / (singular.square() + penalty)
            errors = wanted - kept @ projected
            for fold in folds:
                leverage = kept[fold] @ left[fold].T + 1 / len(inputs)
                errors[fold] = torch.linalg.inv(torch.eye(len(fold)) - leverage) @ errors[fold]
            return errors

        penalties = torch.logspace(-4, 2, 13) * (singular[0].square() + 1e-6)
        penalty = min(penalties, key=lambda penalty: float(unseen_errors(penalty).square().mean()))
        self.left, self.singular, self.right = left, singular, right
        self.slopes = (singular / (singular.square() + penalty))[:, None] * projected
        self.unseen_errors = unseen_errors(penalty)
        self.error = float(self.unseen_errors.square().mean())
