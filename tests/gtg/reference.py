"""The ten metrics by networkx, one graph at a time."""

from functools import partial

import networkx as nx
import numpy as np

MEASURES = {
    "deg": nx.degree_centrality,
    "bc": partial(nx.betweenness_centrality, weight="weight"),
    "ec": partial(nx.eigenvector_centrality, weight="weight"),
    "ic": partial(nx.information_centrality, weight="weight"),
    "pr": partial(nx.pagerank, weight="weight"),
    "katz": partial(nx.katz_centrality_numpy, weight="weight"),
    "lap": partial(nx.laplacian_centrality, weight="weight"),
    "clust": partial(nx.clustering, weight="weight"),
}


def measure(name, matrix):
    graph = nx.from_numpy_array(np.asarray(matrix, float))
    try:
        values = MEASURES[name](graph)
    except (nx.NetworkXException, np.linalg.LinAlgError, ZeroDivisionError):
        return np.full(len(matrix), 1 / len(matrix))
    return np.array([values[node] for node in graph])


def score(predicted, true):
    error = np.asarray(predicted, float) - true
    return {
        "mae": np.abs(error[np.triu_indices(len(error), 1)]).mean(),
        **{n: np.abs(measure(n, predicted) - measure(n, true)).mean() for n in MEASURES},
        "fro": np.linalg.norm(np.diag(error.sum(1)) - error),
    }
