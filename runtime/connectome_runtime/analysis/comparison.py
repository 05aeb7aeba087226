"""Two groups compared at every edge."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum

import numpy as np
from scipy.special import stdtr

from connectome_runtime.analysis import corrections
from connectome_runtime.analysis.edges import ends, known_mean
from connectome_runtime.analysis.linear import EdgeModels, orthonormal
from connectome_runtime.analysis.reliability import person_means
from connectome_runtime.errors import InputError

BATCH_VALUES = 1 << 20  # null statistics held at once


class Correction(StrEnum):
    FDR = "fdr"
    FWE = "fwe"
    NBS = "nbs"
    NONE = "none"


@dataclass(frozen=True)
class Testing:
    correction: Correction = Correction.FDR
    alpha: float = 0.05
    permutations: int = 2000
    nbs_threshold: float = 3.1
    seed: int = 0


@dataclass(frozen=True, eq=False)
class Comparison:
    """`group` against `reference`. The arrays are by edge, with NaN where none was tested."""

    reference: str
    group: str
    people: tuple[int, int]  # in the reference and in the group
    paired: bool
    left_out: int  # people whom a paired test or an unpaired one could not use
    counts: np.ndarray  # [2, edges], the people who have a value
    means: np.ndarray  # [2, edges]
    difference: np.ndarray  # group less reference, adjusted for the covariates
    t: np.ndarray
    df: np.ndarray
    p: np.ndarray  # two-sided, from Student's distribution
    corrected: np.ndarray
    significant: np.ndarray

    @property
    def title(self) -> str:
        return f"{self.group} against {self.reference}"

    @property
    def tested(self) -> np.ndarray:
        return ~np.isnan(self.t)


def compare(
    values: np.ndarray,
    groups: np.ndarray,
    pair: tuple[str, str],
    people: np.ndarray | None = None,
    covariates: np.ndarray | None = None,
    testing: Testing = Testing(),
    comparisons: int = 1,
) -> Comparison:
    """Test `values` [scans, edges] between `pair`: the reference group, then the other.

    Each person counts once, by the mean of their scans. If most people were scanned in both
    groups the test is paired. The corrected p-values allow for so many `comparisons`.
    """
    groups = np.asarray(groups)
    people = np.arange(len(values)) if people is None else np.asarray(people)
    covariates = np.empty((len(values), 0)) if covariates is None else covariates
    members, paired, left_out = _members(groups, people, pair)
    sides = [person_means(values[rows], people[rows]) for rows in members]
    extras = [person_means(covariates[rows], people[rows]) for rows in members]
    if paired:
        for side in sides:
            side[np.isnan(sides[0] + sides[1])] = np.nan
        outcome, nuisance = sides[1] - sides[0], extras[1] - extras[0]
        predictor = np.ones(len(outcome))
    else:
        outcome, nuisance = np.vstack(sides), np.vstack(extras)
        nuisance = np.column_stack([np.ones(len(outcome)), nuisance - nuisance.mean(0)])
        predictor = np.repeat([0.0, 1.0], [len(side) for side in sides])
    _check_design(predictor, nuisance, pair)

    counts = np.array([(~np.isnan(side)).sum(0) for side in sides])
    # An edge that hardly anyone has cannot tell the groups apart. The rule is blind to who has it.
    present = sum((np.abs(side) > 0).sum(0) for side in sides)
    chosen = np.flatnonzero((counts.min(0) >= 2) & (2 * present >= counts.min(0)))
    results = np.full((5, values.shape[1]), np.nan)
    if len(chosen):
        models = EdgeModels(outcome[:, chosen], nuisance)
        joins = ends(values.shape[1])[:, chosen] if testing.correction == Correction.NBS else None
        results[:, chosen] = _test(models, predictor, paired, joins, testing)
    difference, t, df, p, corrected = results
    if testing.correction != Correction.NONE:
        corrected = np.minimum(corrected * comparisons, 1)
    return Comparison(
        *pair,
        people=(len(sides[0]), len(sides[1])),
        paired=paired,
        left_out=left_out,
        counts=counts,
        means=np.array([known_mean(side) for side in sides]),
        difference=difference,
        t=t,
        df=df,
        p=p,
        corrected=corrected,
        significant=corrected <= testing.alpha,
    )


def _members(
    groups: np.ndarray, people: np.ndarray, pair: tuple[str, str]
) -> tuple[list[np.ndarray], bool, int]:
    """Each side's scans, whether they are paired, and how many people that leaves out."""
    first, second = (set(people[groups == group]) for group in pair)
    both, either = first & second, first ^ second
    paired = len(both) >= len(either)
    used = np.isin(people, list(both if paired else either))
    members = [np.flatnonzero(used & (groups == group)) for group in pair]
    for group, rows in zip(pair, members, strict=True):
        if len(set(people[rows])) < 2:
            raise InputError(
                f"comparing {pair[1]!r} with {pair[0]!r} needs two people in {group!r}, besides"
                " any whom the other group shares"
            )
    return members, paired, len(either if paired else both)


def _check_design(predictor: np.ndarray, nuisance: np.ndarray, pair: tuple[str, str]) -> None:
    rank = orthonormal(np.column_stack([predictor, nuisance])).shape[1]
    if rank >= len(predictor):
        raise InputError(
            f"{len(predictor)} people are too few to compare {pair[1]!r} with {pair[0]!r} with"
            " these covariates; use fewer"
        )
    if rank == orthonormal(nuisance).shape[1]:
        raise InputError(
            f"the covariates alone tell {pair[1]!r} from {pair[0]!r}, so no effect of the group"
            " can be estimated; drop the one that follows the group"
        )


def _test(
    models: EdgeModels,
    predictor: np.ndarray,
    paired: bool,
    joins: np.ndarray | None,
    testing: Testing,
) -> np.ndarray:
    """The difference, t, degrees of freedom, p and corrected p."""
    predictor = models.adjusted(predictor)
    difference, t = models.fit(predictor)
    p = 2 * stdtr(models.df, -np.abs(t))
    nulls = (models.null(batch) for batch in _shuffles(predictor, paired, len(t), testing))
    observed = np.nan_to_num(t)
    if joins is not None:
        corrected = corrections.network_based(observed, nulls, joins, testing.nbs_threshold)
    elif testing.correction == Correction.FWE:
        corrected = corrections.family_wise(observed, nulls)
    elif testing.correction == Correction.FDR:
        corrected = corrections.false_discovery_rate(observed, nulls)
    else:
        corrected = p
    return np.where(np.isnan(t), np.nan, [difference, t, models.df, p, corrected])


def _shuffles(
    predictor: np.ndarray, paired: bool, edges: int, testing: Testing
) -> Iterator[np.ndarray]:
    """Batches of the predictor as chance might have had it: reordered, or with signs flipped."""
    rng = np.random.default_rng(testing.seed)
    size = min(max(BATCH_VALUES // edges, 16), 256)
    for start in range(0, testing.permutations, size):
        copies = np.tile(predictor, (min(size, testing.permutations - start), 1))
        yield copies * rng.choice([-1, 1], copies.shape) if paired else rng.permuted(copies, axis=1)
