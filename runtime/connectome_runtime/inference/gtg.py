"""GraphTreeGen: graphs to node embeddings, and embeddings alone back to graphs."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.classifier import Diagnosis
from connectome_runtime.inference.runner import Arrays, Runner
from connectome_runtime.inference.subtrees import Subtrees
from connectome_runtime.inference.unusual import Norms, confined, shortfall
from connectome_runtime.io.matrices import as_graphs

CHUNK_VALUES = 1 << 16  # matrix entries at a time, which keeps the decoder's work in the cache
OTHER_UNITS = 3.0  # weights this many times outside the training graphs' range are in other units


@dataclass(frozen=True)
class Specification:
    """What a trained model takes and gives."""

    nodes: int
    target_nodes: int
    translates: bool  # it was trained towards other graphs than its inputs
    subtrees: Subtrees
    unit: float  # the networks work in mean weights; this is the source's
    target_unit: float
    levels: Sequence[float]  # the least, median and greatest `level` of a training graph
    signed: bool  # targets had negative weights
    regions: Sequence[str] | None = None
    target_regions: Sequence[str] | None = None
    classes: Sequence[str] = ()

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> Self:
        return cls(**{**stored, "subtrees": Subtrees(**stored["subtrees"])})

    def has_edge(self, weights: Any, logits: Any) -> Any:
        """Where the decoder's outputs, as arrays or as tensors, mean an edge."""
        return (logits > 0) & ((weights > 0) | self.signed)


@dataclass(frozen=True, eq=False)
class Output:
    matrices: np.ndarray  # [n, target nodes, target nodes]
    embeddings: np.ndarray  # [n, target nodes, 16]
    conversions: np.ndarray  # [n], the factor that brought each graph to the model's units


@dataclass(frozen=True, eq=False)
class Review:
    """Of one graph. Missing regions are NaN throughout."""

    reconstructed: np.ndarray  # [N, N]
    embedding: np.ndarray  # [N, 16]
    scores: np.ndarray  # [N], standard deviations by which a region falls short of a healthy one
    unusual: np.ndarray  # the regions whose score is over the threshold, the highest first


@dataclass(frozen=True, eq=False)
class GraphTreeGen:
    specification: Specification
    arrays: Mapping[str, np.ndarray]
    run: Callable[[str, Arrays], Arrays]  # the "encoder" or the "decoder"

    @classmethod
    def load(cls, bundle: Bundle, runner: Runner) -> Self:
        model = bundle["gtg"]
        return cls(
            Specification.of(model.metadata["specification"]),
            {name: model.array(name) for name in model.array_files},
            lambda graph, inputs: runner.run(model.graphs[graph], inputs),
        )

    def apply(self, matrices: np.ndarray) -> Output:
        """Reconstruct or translate one matrix or a stack. The diagonal is ignored.

        A graph in other units than the model knows is converted, and its reconstruction converted
        back. A translation is always in the units of the training targets.
        """
        graphs = as_graphs(matrices)
        self._check_size(graphs.shape[1])
        conversions = self._conversions(level(graphs))
        embeddings = self.embed(graphs, conversions)
        results = self.decode(embeddings)
        if not self.specification.translates:
            results /= conversions[:, None, None]
        return Output(results, embeddings, conversions)

    def review(self, matrix: np.ndarray, missing: np.ndarray | None = None) -> Review:
        """Reconstruct one graph and find its unusual regions. `missing` marks regions not seen."""
        self.check_reviews(len(matrix))
        missing = np.zeros(len(matrix), bool) if missing is None else missing
        unseen, diagonal = missing[:, None] | missing, np.eye(len(matrix), dtype=bool)
        usual = self.arrays["usual_source"]
        seen, usually = (level(np.where(unseen, 0, [graph])) for graph in (matrix, usual))
        conversion = self._conversions(seen * self.specification.levels[1] / (usually + 1e-300))
        graph = as_graphs(np.where(unseen, usual, matrix * conversion))
        embedding = self.embed(graph)
        norms = Norms(*(self.arrays[f"healthy_{field.name}"] for field in fields(Norms)))
        plain, healthy = self.decode(
            np.concatenate([embedding, confined(embedding, norms.mean, norms.axes)])
        )
        lacking = shortfall(graph[0], np.where(unseen, 0, healthy), self.specification.unit)
        scores = np.where(missing, np.nan, (lacking - norms.centre) / norms.spread)
        order = np.argsort(-scores)
        return Review(
            np.where(unseen & ~diagonal, np.nan, plain / conversion),
            np.where(missing[:, None], np.nan, embedding[0]),
            scores,
            order[scores[order] > norms.threshold],
        )

    def check_reviews(self, nodes: int) -> None:
        """Refuse a model that cannot `review` graphs of so many nodes."""
        if self.specification.translates:
            raise InputError(
                "the bundle's GraphTreeGen translates graphs; this needs one that reconstructs"
                " them, trained without --target"
            )
        self._check_size(nodes)

    def embed(self, graphs: np.ndarray, conversions: np.ndarray | float = 1.0) -> np.ndarray:
        """Checked graphs [n, N, N] to embeddings [n, target nodes, 16]."""
        factors = np.broadcast_to(conversions, len(graphs))[:, None, None]
        chunks = (self.encoder_inputs(graphs[c] * factors[c]) for c in self._chunks(len(graphs)))
        return np.concatenate([self.run("encoder", inputs)["embeddings"] for inputs in chunks])

    def encoder_inputs(self, graphs: np.ndarray) -> Arrays:
        weights = (graphs / self.specification.unit).astype(np.float32)
        return {"weights": weights, "members": self.specification.subtrees.members(weights)}

    def decode(self, embeddings: np.ndarray) -> np.ndarray:
        """Embeddings to graphs, in the units of the training targets."""
        nodes = self.specification.target_nodes
        first, second = np.triu_indices(nodes, 1)
        place = np.zeros((nodes, nodes), int)  # of each entry among the pairs, after a zero
        place[first, second] = place[second, first] = np.arange(1, len(first) + 1)
        graphs = np.empty((len(embeddings), nodes, nodes), np.float32)
        for chunk in self._chunks(len(embeddings)):
            branches = self.run("decoder", {"embeddings": embeddings[chunk]})
            edges = np.where(self.specification.has_edge(**branches), branches["weights"], 0)
            edges *= self.specification.target_unit
            graphs[chunk] = np.pad(edges, ((0, 0), (1, 0))).take(place, axis=1)
        return graphs

    def classify(self, embeddings: np.ndarray) -> Diagnosis:
        """For a model that was trained with labels."""
        if not self.specification.classes:
            raise InputError("this model was trained without labels, so it cannot classify")
        logits = embeddings.reshape(len(embeddings), -1) @ self.arrays["class_weights"]
        logits += self.arrays["class_bias"]
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        return Diagnosis(tuple(self.specification.classes), odds / odds.sum(axis=1, keepdims=True))

    def _check_size(self, nodes: int) -> None:
        if nodes != self.specification.nodes:
            raise InputError(
                f"the model takes {self.specification.nodes} regions, and the matrices have"
                f" {nodes}; connectome-train gtg makes a model for another atlas"
            )

    def _conversions(self, levels: np.ndarray) -> np.ndarray:
        least, usual, greatest = self.specification.levels
        known = (least / OTHER_UNITS <= levels) & (levels <= greatest * OTHER_UNITS)
        return usual / np.where(known | (levels == 0), usual, levels)

    def _chunks(self, count: int) -> Iterator[slice]:
        nodes = max(self.specification.nodes, self.specification.target_nodes)
        step = 1 << (max(1, CHUNK_VALUES // nodes**2).bit_length() - 1)
        return (slice(start, start + step) for start in range(0, count, step))


def level(graphs: np.ndarray) -> np.ndarray:
    """Each graph's mean absolute entry."""
    return np.array([np.abs(graph).mean(dtype=float) for graph in graphs])
