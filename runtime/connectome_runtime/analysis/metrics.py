"""The ten metrics of the GraphTreeGen paper, on stacks of graphs.

Each node measure equals networkx's function of that name with `weight="weight"`. Where networkx
would raise, as on a disconnected graph, every node gets 1 / N.
"""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import numba
import numpy as np
from threadpoolctl import threadpool_limits

from connectome_runtime.errors import InputError
from connectome_runtime.io.matrices import as_graphs
from connectome_runtime.threads import thread_count

Scores = dict[str, np.ndarray]

CHUNK_VALUES = 1 << 17
ITERATIONS, TOLERANCE = 100, 1e-6


def score(predicted: np.ndarray, true: np.ndarray) -> Scores:
    """Each metric for each pair of graphs. One predicted matrix may stand for all."""
    return score_each({"": predicted}, true)[""]


def score_each(predictions: Mapping[str, np.ndarray], true: np.ndarray) -> dict[str, Scores]:
    """As `score`, for several predictions of one truth, which is then measured only once."""
    true = as_graphs(true, "the truth")
    stacks = {name: as_graphs(graphs, "the result") for name, graphs in predictions.items()}
    for stack in stacks.values():
        if stack.shape[1] != true.shape[1] or len(stack) not in (1, len(true)):
            raise InputError(
                f"cannot score matrices of shape {list(stack.shape)} against {list(true.shape)}"
            )
    constants = {name: _describe(stack) for name, stack in stacks.items() if len(stack) == 1}
    step = max(1, CHUNK_VALUES // true[0].size)

    def score_chunk(start: int) -> dict[str, Scores]:
        chunk = slice(start, start + step)
        truth = _describe(true[chunk])
        return {
            name: _compare(constants.get(name) or _describe(stack[chunk]), truth)
            for name, stack in stacks.items()
        }

    starts = range(0, len(true), step)
    threads = min(thread_count(), len(starts))
    with threadpool_limits(1 if threads > 1 else None, "blas"), ThreadPoolExecutor(threads) as pool:
        parts = list(pool.map(score_chunk, starts))
    return {
        name: {metric: np.concatenate([part[name][metric] for part in parts]) for metric in METRICS}
        for name in stacks
    }


def degree_centrality(graphs: np.ndarray) -> np.ndarray:
    return np.count_nonzero(graphs, axis=2) / (graphs.shape[1] - 1)


def betweenness_centrality(graphs: np.ndarray) -> np.ndarray:
    """Weights are lengths, as in the paper."""
    nodes = graphs.shape[1]
    lengths = np.ascontiguousarray(np.where(graphs == 0, np.inf, graphs), float)
    return _paths_through(lengths) / max((nodes - 1) * (nodes - 2), 1)


def eigenvector_centrality(graphs: np.ndarray) -> np.ndarray:
    def step(x: np.ndarray) -> np.ndarray:
        x = x + _times(graphs, x)
        return x / _or_one(np.linalg.norm(x, axis=1, keepdims=True))

    return _iterate(step, graphs.shape[:2])


def information_centrality(graphs: np.ndarray) -> np.ndarray:
    nodes = graphs.shape[1]
    grounded = _laplacian(graphs)[:, 1:, 1:]
    connected = _are_connected(graphs != 0)
    potentials = np.zeros(graphs.shape)
    potentials[~connected] = np.nan
    potentials[connected, 1:, 1:] = _solve(grounded[connected], np.eye(nodes - 1))
    own = potentials.diagonal(axis1=1, axis2=2)
    resistance = nodes * own + own.sum(axis=1, keepdims=True) - 2 * potentials.sum(axis=2)
    return _or_uniform(1 / resistance)


def pagerank(graphs: np.ndarray, damping: float = 0.85) -> np.ndarray:
    strength = graphs.sum(axis=2)

    def step(x: np.ndarray) -> np.ndarray:
        stranded = (x * (strength == 0)).sum(axis=1, keepdims=True)
        followed = _times(graphs, x * (strength != 0) / _or_one(strength))
        return damping * followed + (damping * stranded + 1 - damping) / graphs.shape[1]

    return _iterate(step, graphs.shape[:2])


def katz_centrality(graphs: np.ndarray, attenuation: float = 0.1) -> np.ndarray:
    nodes = graphs.shape[1]
    x = _solve(np.eye(nodes) - attenuation * graphs, np.ones((nodes, 1)))[..., 0]
    return _or_uniform(x / (np.sign(x.sum(axis=1)) * np.linalg.norm(x, axis=1))[:, None])


def laplacian_centrality(graphs: np.ndarray) -> np.ndarray:
    strength, squares = graphs.sum(axis=2), np.square(graphs).sum(axis=2)
    fall = strength**2 + squares + 2 * _times(np.abs(graphs), strength)
    return _or_uniform(fall / (strength**2 + squares).sum(axis=1, keepdims=True))


def clustering(graphs: np.ndarray) -> np.ndarray:
    degree = np.count_nonzero(graphs, axis=2)
    largest = np.where(graphs == 0, -np.inf, graphs).max(axis=(1, 2), keepdims=True)
    roots = np.cbrt(graphs / largest)
    return (roots @ roots * roots).sum(axis=2) / _or_one(degree * (degree - 1))


NODE_MEASURES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "deg": degree_centrality,
    "bc": betweenness_centrality,
    "ec": eigenvector_centrality,
    "ic": information_centrality,
    "pr": pagerank,
    "katz": katz_centrality,
    "lap": laplacian_centrality,
    "clust": clustering,
}
METRICS = ("mae", *NODE_MEASURES, "fro")


def _describe(graphs: np.ndarray) -> dict[str, np.ndarray]:
    graphs = graphs.astype(float)
    with np.errstate(all="ignore"):  # what is not finite is replaced
        return {name: measure(graphs) for name, measure in NODE_MEASURES.items()} | {
            "graphs": graphs
        }


def _compare(ours: dict[str, np.ndarray], true: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    error = ours["graphs"] - true["graphs"]
    return {
        "mae": np.abs(error).sum(axis=(1, 2)) / (error[0].size - len(error[0])),
        **{name: np.abs(ours[name] - true[name]).mean(axis=1) for name in NODE_MEASURES},
        "fro": np.linalg.norm(_laplacian(error), axis=(1, 2)),
    }


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _paths_through(lengths: np.ndarray) -> np.ndarray:
    """Brandes's algorithm. Paths tie only if their lengths are equal as floats, as in networkx."""
    count, nodes, _ = lengths.shape
    through = np.zeros((count, nodes))
    distance, waiting = np.empty(nodes), np.empty(nodes)
    paths, credit, order = np.empty(nodes), np.empty(nodes), np.empty(nodes, np.int64)
    for graph in range(count):
        for source in range(nodes):
            distance[:], waiting[:], credit[:] = np.inf, np.inf, 0.0
            node, reached, settled = source, 0.0, 0
            while reached < np.inf:
                row, ways = lengths[graph, node], 0.0
                for other in range(nodes):
                    ways += paths[other] if distance[other] + row[other] == reached else 0.0
                paths[node], distance[node], order[settled] = max(ways, 1.0), reached, node
                settled += 1
                for other in range(nodes):
                    offer = min(waiting[other], reached + row[other])
                    waiting[other] = offer if distance[other] == np.inf else np.inf
                reached = np.inf
                for other in range(nodes):
                    if waiting[other] < reached:
                        node, reached = other, waiting[other]
            for place in range(settled - 1, 0, -1):
                node = order[place]
                row, reached = lengths[graph, node], distance[node]
                share, distance[node] = (1 + credit[node]) / paths[node], np.inf
                through[graph, node] += credit[node]
                for other in range(nodes):
                    is_before = distance[other] + row[other] == reached
                    credit[other] += paths[other] * share if is_before else 0.0
    return through


def _iterate(step: Callable[[np.ndarray], np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Each graph's vector at the step where it settles."""
    x = np.full(shape, 1 / shape[1])
    result, moving = x.copy(), np.ones(shape[0], bool)
    for _ in range(ITERATIONS):
        before, x = x, step(x)
        settled = moving & (np.abs(x - before).sum(axis=1) < shape[1] * TOLERANCE)
        result[settled] = x[settled]
        moving &= ~settled
        if not moving.any():
            break
    return result


def _are_connected(edges: np.ndarray) -> np.ndarray:
    reached = edges[:, 0] | (np.arange(edges.shape[1]) == 0)
    while ((grown := reached | (edges & reached[:, None]).any(axis=2)) != reached).any():
        reached = grown
    return reached.all(axis=1)


def _solve(systems: np.ndarray, right: np.ndarray) -> np.ndarray:
    """NaN for the singular systems."""
    solutions = np.full((len(systems), *right.shape), np.nan)
    for system, solution in zip(systems, solutions, strict=True):
        with suppress(np.linalg.LinAlgError):
            solution[:] = np.linalg.solve(system, right)
    return solutions


def _laplacian(graphs: np.ndarray) -> np.ndarray:
    return graphs.sum(axis=2)[..., None] * np.eye(graphs.shape[1]) - graphs


def _times(graphs: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return (graphs @ vectors[..., None])[..., 0]


def _or_one(divisor: np.ndarray) -> np.ndarray:
    return np.where(divisor == 0, 1, divisor)


def _or_uniform(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values).all(axis=1, keepdims=True), values, 1 / values.shape[1])
