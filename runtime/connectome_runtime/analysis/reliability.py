"""How well repeated scans of one person agree."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from connectome_runtime.analysis.edges import compressed


@dataclass(frozen=True, eq=False)
class Reliability:
    people: int  # with more than one scan; nobody else is used
    scans: int
    icc: np.ndarray  # [edges]
    common: np.ndarray  # [edges], whether most scans have the edge
    identified: float  # the share of scans whose nearest other scan is the same person's

    @property
    def mean_icc(self) -> float:
        """Over the common edges. The ICC of an edge that is nearly always zero is noise."""
        icc = self.icc[self.common & ~np.isnan(self.icc)]
        return float(icc.mean()) if len(icc) else np.nan


def icc(values: np.ndarray, people: Sequence[object] | np.ndarray) -> np.ndarray:
    """ICC(1,1) of each column of `values` [scans, edges], by one-way analysis of variance.

    People may have different numbers of scans, and NaN is left out. A column gets NaN if it is
    constant, or lacks two people or any repeat.
    """
    known = ~np.isnan(values)
    counts, means = _totals(known, people), person_means(values, people)
    scans, persons = counts.sum(0), (counts > 0).sum(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        grand = np.nansum(counts * means, 0) / scans
        between = np.nansum(counts * (means - grand) ** 2, 0) / (persons - 1)
        within = np.nansum((values - means[_index(people)]) ** 2, 0) / (scans - persons)
        repeats = (scans - (counts**2).sum(0) / scans) / (persons - 1)
        result = (between - within) / (between + (repeats - 1) * within)
    return np.where((persons > 1) & (between + within > 1e-24 * grand**2), result, np.nan)


def person_means(values: np.ndarray, people: Sequence[object] | np.ndarray) -> np.ndarray:
    """The mean of each person's rows, leaving out NaN, in the order of `np.unique(people)`."""
    known = ~np.isnan(values)
    totals = _totals(np.where(known, values, 0), people)
    with np.errstate(invalid="ignore"):
        return np.divide(totals, _totals(known, people), out=totals)


def reliability(values: np.ndarray, people: np.ndarray) -> Reliability | None:
    """Test-retest figures, or None unless two people were scanned more than once."""
    person = _index(people)
    repeated = np.bincount(person)[person] > 1
    values, person = values[repeated], person[repeated]
    if len(set(person)) < 2:
        return None
    profiles = compressed(values)
    profiles -= profiles.mean(1, keepdims=True)
    profiles /= np.maximum(np.linalg.norm(profiles, axis=1, keepdims=True), 1e-30)
    likeness = profiles @ profiles.T
    np.fill_diagonal(likeness, -np.inf)
    common = 2 * (np.abs(values) > 0).sum(0) > (~np.isnan(values)).sum(0)
    identified = float(np.mean(person[likeness.argmax(1)] == person))
    return Reliability(len(set(person)), len(person), icc(values, person), common, identified)


def _index(people: Sequence[object] | np.ndarray) -> np.ndarray:
    return np.unique(np.asarray(people), return_inverse=True)[1]


def _totals(values: np.ndarray, people: Sequence[object] | np.ndarray) -> np.ndarray:
    person = _index(people)
    return csr_array((np.ones(len(person)), (person, np.arange(len(person))))) @ values
