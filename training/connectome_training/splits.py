"""Splits of examples in which nobody is on both sides."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from connectome_runtime.errors import InputError

Column = Sequence[object] | np.ndarray


@dataclass(frozen=True, eq=False)
class Split:
    """Indices of examples."""

    train: np.ndarray
    test: np.ndarray


def cross_validation(
    people: Column, folds: int, labels: Column | None = None, seed: int = 0
) -> list[Split]:
    """Test each person once. `people` and `labels` have an entry for each example."""
    person, order = _shuffle(people, labels, seed)
    if not 2 <= folds <= len(order):
        raise InputError(f"cannot make {folds} folds of {len(order)} people")
    return [_split(person, order[fold::folds]) for fold in range(folds)]


def hold_out(
    people: Column, share: float = 0.2, labels: Column | None = None, seed: int = 0
) -> Split:
    """Set aside about `share` of the people: at least one, and never all."""
    person, order = _shuffle(people, labels, seed)
    if len(order) < 2:
        raise InputError("training needs at least two people, so that one can validate it")
    count = min(max(round(share * len(order)), 1), len(order) - 1)
    return _split(person, order[((np.arange(count) + 0.5) * len(order) / count).astype(int)])


def _shuffle(people: Column, labels: Column | None, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each example's person, and the people in an order whose even slices are stratified."""
    _, first, person = np.unique(np.asarray(people), return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first))
    if labels is not None:
        order = order[np.argsort(np.asarray(labels)[first[order]], kind="stable")]
    return person, order


def _split(person: np.ndarray, tested: np.ndarray) -> Split:
    is_tested = np.isin(person, tested)
    return Split(np.flatnonzero(~is_tested), np.flatnonzero(is_tested))
