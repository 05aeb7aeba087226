"""Corrections for testing thousands of edges, each from the t statistics of shuffled groups.

Edge weights are skewed and often zero, so the far tail of Student's distribution, where a
correction reads its p-values, cannot be trusted. Each function takes the observed t [edges] and
batches of null t [permutations, edges], and returns corrected two-sided p-values.
"""

from collections.abc import Iterable

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def false_discovery_rate(t: np.ndarray, nulls: Iterable[np.ndarray]) -> np.ndarray:
    """Benjamini and Hochberg's rule, on p-values from the null pooled over all edges."""
    order = np.argsort(-np.abs(t))
    limits = _just_below(t[order])
    reached = _count_reaching(np.abs(t), limits)  # the observed labelling is a permutation too
    permutations = 1
    for null in nulls:
        reached += _count_reaching(np.abs(null).ravel(), limits)
        permutations += len(null)
    rates = reached / permutations / np.arange(1, len(t) + 1)
    corrected = np.empty(len(t))
    corrected[order] = np.minimum.accumulate(rates[::-1])[::-1]
    return np.minimum(corrected, 1)


def family_wise(t: np.ndarray, nulls: Iterable[np.ndarray]) -> np.ndarray:
    """The share of permutations whose largest |t| reaches the edge's."""
    return _p_values(_just_below(t), [np.abs(null).max(1) for null in nulls])


def network_based(
    t: np.ndarray, nulls: Iterable[np.ndarray], ends: np.ndarray, threshold: float
) -> np.ndarray:
    """The network-based statistic (Zalesky, Fornito and Bullmore, 2010), by extent.

    Edges beyond the threshold form components, increases apart from decreases. Each edge gets
    its component's p-value. `ends` [2, edges] holds the regions that the edges join.
    """
    largest = [_extents(null, ends, threshold).max(1) for null in nulls]
    return _p_values(_extents(t[None], ends, threshold)[0], largest)


def _extents(t: np.ndarray, ends: np.ndarray, threshold: float) -> np.ndarray:
    """The number of edges in each edge's component, and zero within the threshold."""
    rows, edges = np.nonzero(np.abs(t) > threshold)
    # All rows and both signs are laid side by side in one graph.
    regions = int(ends.max()) + 1
    first, second = ends[:, edges] + regions * (2 * rows + (t[rows, edges] > 0))
    size = 2 * len(t) * regions
    graph = coo_array((np.ones(len(edges), bool), (first, second)), shape=(size, size))
    component = connected_components(graph, directed=False)[1][first]
    extents = np.zeros(t.shape, np.int32)
    extents[rows, edges] = np.bincount(component)[component]
    return extents


def _p_values(observed: np.ndarray, maxima: list[np.ndarray]) -> np.ndarray:
    null = np.concatenate(maxima)
    return (1 + _count_reaching(null, observed)) / (1 + len(null))


def _count_reaching(values: np.ndarray, limits: np.ndarray) -> np.ndarray:
    return len(values) - np.searchsorted(np.sort(values), limits.astype(values.dtype))


def _just_below(t: np.ndarray) -> np.ndarray:
    """|t|, less a margin, so that a permutation that ties counts in spite of rounding."""
    return np.minimum(np.abs(t) * (1 - 1e-3), 100)
