"""Matrices as rows of edges: the strict upper triangle, row by row, with NaN for the missing."""

import math
from functools import lru_cache

import numpy as np


def ends(edges: int) -> np.ndarray:
    """[2, edges]: the regions that each edge joins."""
    return np.array(_upper((1 + math.isqrt(1 + 8 * edges)) // 2))


def to_edges(matrices: np.ndarray) -> np.ndarray:
    """[..., N, N] to [..., edges]."""
    first, second = _upper(matrices.shape[-1])
    return np.ascontiguousarray(matrices[..., first, second])


def to_matrix(values: np.ndarray) -> np.ndarray:
    """[..., edges] to symmetric [..., N, N] with a zero diagonal."""
    first, second = ends(values.shape[-1])
    matrix = np.zeros((*values.shape[:-1], second[-1] + 1, second[-1] + 1), values.dtype)
    matrix[..., first, second] = matrix[..., second, first] = values
    return matrix


def known_mean(values: np.ndarray) -> np.ndarray:
    """The mean of the rows, leaving out NaN. NaN, without a warning, where no row has a value."""
    with np.errstate(invalid="ignore"):
        return np.nansum(values, 0, dtype=float) / (~np.isnan(values)).sum(0)


def compressed(values: np.ndarray) -> np.ndarray:
    """Scans [scans, edges] for measuring distances between them.

    Square roots keep the few heaviest edges from deciding alone. Each edge is centred on its
    mean, which a missing value takes, so that it pulls no way.
    """
    roots = np.sign(values) * np.sqrt(np.abs(values))
    return np.nan_to_num(roots - known_mean(roots).astype(roots.dtype), copy=False)


@lru_cache(maxsize=2)
def _upper(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    return np.triu_indices(nodes, 1)
