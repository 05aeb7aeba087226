"""Which regions reconstruct badly for a healthy brain.

GraphTreeGen reconstructs a damaged graph almost as well as a healthy one, so its plain error says
little. Here the embeddings are first confined to the ways in which healthy people vary, and each
region is scored by how far its edges fall short of what those embeddings decode to.
"""

from dataclasses import dataclass

import numpy as np

NEGLIGIBLE = 0.01  # of the mean weight


@dataclass(frozen=True, eq=False)
class Norms:
    """What the training people were like."""

    mean: np.ndarray  # [N * 16], of the embeddings
    axes: np.ndarray  # [k, N * 16], along which they vary most
    centre: np.ndarray  # [N], of the `shortfall` of people left out of `mean` and `axes`
    spread: np.ndarray  # [N], likewise
    threshold: np.ndarray  # [1], a score that few healthy graphs pass in any region


def confined(embeddings: np.ndarray, mean: np.ndarray, axes: np.ndarray) -> np.ndarray:
    flat = embeddings.reshape(len(embeddings), -1)
    return (mean + (flat - mean) @ axes.T @ axes).reshape(embeddings.shape)


def shortfall(graphs: np.ndarray, expected: np.ndarray, unit: float) -> np.ndarray:
    """[n, N]: the log of expected over found weight, averaged over a region's expected weight."""
    found, expected = np.abs(graphs) / unit, np.abs(expected) / unit
    ratios = np.log((expected + NEGLIGIBLE) / (found + NEGLIGIBLE))
    return (expected * ratios).sum(axis=-1) / (expected.sum(axis=-1) + NEGLIGIBLE)
