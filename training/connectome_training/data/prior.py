"""What is usual for each edge."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from connectome_runtime.inference.features import NODES
from connectome_training.data.example import Example


class Prior:
    """Edge statistics over the undamaged heads among some examples, each person counting once."""

    def __init__(self, examples: Sequence[Example]) -> None:
        targets, borrowed = defaultdict(list), defaultdict(list)
        for example in examples:
            if example.acquisition == "full" and not example.lesion:
                targets[example.person].append(example.target)
            elif example.acquisition == "fa" and not example.lesion:
                borrowed[example.person].append(example.anatomy[:, :NODES] + 0 * example.target)
        self._targets, self._borrowed = _Moments(targets), _Moments(borrowed or targets)

    def without(self, person: str | None = None) -> np.ndarray:
        """[4, 90, 90] among everyone else: the mean, the deviation, the share who have the edge,
        and the mean of what is tracked from a lone FA map, which has a bias of its own.

        A training example is given the prior without its own person, as a new scan will be.
        """
        mean, square, frequency = self._targets.without(person)
        deviation = np.sqrt(np.maximum(square - mean**2, 0))
        return np.stack([mean, deviation, frequency, self._borrowed.without(person)[0]], dtype="f4")


class _Moments:
    def __init__(self, matrices: Mapping[str, list[np.ndarray]]) -> None:
        self._sums = {person: _moments(np.stack(own)) for person, own in matrices.items()}
        self._total = sum(self._sums.values(), np.zeros((4, NODES, NODES)))

    def without(self, person: str | None) -> np.ndarray:
        count, *sums = self._total - self._sums.get(person or "", 0.0)
        return np.maximum(sums, 0) / np.maximum(count, 1e-3)


def _moments(targets: np.ndarray) -> np.ndarray:
    known, values = np.isfinite(targets), np.nan_to_num(targets).astype(float)
    return np.stack([known, values, values**2, values > 1]).sum(1) / np.maximum(known.sum(0), 1)
