"""The usual summaries of one brain network, by networkx."""

from dataclasses import dataclass

import networkx as nx
import numpy as np

MEAN_DEGREE = 14  # of the thresholded graph: for AAL90, a density of 16%
MOST_REGIONS = 400  # with more, the measures of topology would take seconds


@dataclass(frozen=True)
class Measures:
    regions: int  # those that are not missing
    density: float
    mean_strength: float
    # Of the strongest edges only, since these measures depend on density above all.
    clustering: float | None = None
    path_length: float | None = None  # over the pairs that a path joins
    efficiency: float | None = None
    modularity: float | None = None
    components: int | None = None


def measure_network(weights: np.ndarray) -> Measures:
    """Missing regions, whose edges are NaN, are left out."""
    known = np.isfinite(weights).sum(axis=1) > 1
    weights, count = np.nan_to_num(weights[np.ix_(known, known)]), int(known.sum())
    first, second = np.nonzero(np.triu(weights, 1) > 0)
    pairs = max(count * (count - 1), 1)
    basics = count, 2 * len(first) / pairs, float(weights.sum() / max(count, 1))
    if count > MOST_REGIONS or not len(first):
        return Measures(*basics)

    strongest = np.argsort(-weights[first, second], kind="stable")[: MEAN_DEGREE * count // 2]
    graph = nx.empty_graph(count)
    graph.add_edges_from(zip(first[strongest].tolist(), second[strongest].tolist(), strict=True))
    paths = nx.all_pairs_shortest_path_length(graph)
    hops = np.array([hop for _, reached in paths for hop in reached.values() if hop])
    modules = nx.community.louvain_communities(graph, seed=0)
    return Measures(
        *basics,
        clustering=nx.average_clustering(graph),
        path_length=float(hops.mean()),
        efficiency=float((1 / hops).sum() / pairs),
        modularity=nx.community.modularity(graph, modules),
        components=nx.number_connected_components(graph),
    )
