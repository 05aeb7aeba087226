"""A trained classifier applied to matrices."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.runner import Runner

SCALE_MARGIN = 4.0  # how far past the training set's lightest and heaviest a matrix may be
CHUNK = 256


@dataclass(frozen=True, eq=False)
class Diagnosis:
    classes: tuple[str, ...]
    probabilities: np.ndarray  # [n, classes], as if the classes were equally common

    @property
    def predicted(self) -> list[str]:
        return [self.classes[index] for index in self.probabilities.argmax(1)]


def classify(
    matrices: np.ndarray, bundle: Bundle, runner: Runner, regions: Sequence[str] | None = None
) -> Diagnosis:
    """Classify [n, N, N], in the units of training and with NaN for what is missing.

    `regions` is checked against the names used in training, where both are known.
    """
    model = bundle["classifier"]
    if matrices.shape[1:] != (model.nodes, model.nodes):
        raise InputError(
            f"the classifier takes {model.nodes} regions, and the matrices have"
            f" {matrices.shape[-1]}; train one on this atlas"
        )
    for given, trained in zip(regions or (), model.metadata["regions"] or (), strict=False):
        if given.casefold() != trained.casefold():
            raise InputError(
                f"the matrices have the region {given!r} where the classifier was trained on"
                f" {trained!r}; use the same regions in the same order"
            )
    parts = []
    for start in range(0, len(matrices), CHUNK):
        inputs = graph_inputs(matrices[start : start + CHUNK])
        _check_scale(mean_weights(**inputs), model.metadata["mean_weights"], start)
        parts.append(runner.run(model.graphs["classifier"], inputs)["probabilities"])
    return Diagnosis(tuple(model.metadata["classes"]), np.concatenate(parts))


def graph_inputs(matrices: np.ndarray) -> dict[str, np.ndarray]:
    """Weights without NaN, and 1 where they are known. The diagonal is never used."""
    known = ~np.isnan(matrices) & ~np.eye(matrices.shape[-1], dtype=bool)
    weights = np.where(known, matrices, 0).astype(np.float32, copy=False)
    return {"weights": weights, "known": known.astype(np.float32)}


def mean_weights(weights: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Each matrix's mean absolute weight."""
    return np.abs(weights).sum((1, 2)) / np.maximum(known.sum((1, 2)), 1)


def _check_scale(means: np.ndarray, trained: Sequence[float], offset: int) -> None:
    """Weights in other units would get a confident answer that means nothing."""
    strange = (means < trained[0] / SCALE_MARGIN) | (means > trained[1] * SCALE_MARGIN)
    if strange.any():
        raise InputError(
            f"matrix {offset + strange.argmax() + 1} has a mean weight of"
            f" {means[strange.argmax()]:.3g}, and the classifier was trained on {trained[0]:.3g}"
            f" to {trained[1]:.3g}; give it the same measure in the same units"
        )
