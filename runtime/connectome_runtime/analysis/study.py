"""All the analyses of one cohort."""

from dataclasses import dataclass, field, replace
from itertools import combinations

import numpy as np

from connectome_runtime.analysis.classification import MIN_PEOPLE, Classification, cross_validate
from connectome_runtime.analysis.cohort import Cohort
from connectome_runtime.analysis.comparison import Comparison, Testing, compare
from connectome_runtime.analysis.embedding import tsne
from connectome_runtime.analysis.reliability import Reliability, reliability
from connectome_runtime.errors import InputError
from connectome_runtime.io.tables import label_key

MAX_GROUPS = 8  # for comparing every pair
CONTROLS = ("nc", "hc", "cn", "td", "tdc", "con", "ctl", "ctrl", "control", "controls", "healthy")


@dataclass(frozen=True)
class Plan:
    pairs: tuple[tuple[str, str], ...] = ()  # (reference, group); by default every pair
    testing: Testing = field(default_factory=Testing)
    log: bool = False  # analyse log(1 + weight)


@dataclass(frozen=True, eq=False)
class Contrast:
    """A comparison, and the same on the direct measurements if its matrices were generated."""

    main: Comparison
    measured: Comparison | None
    holds: np.ndarray  # by edge: measured with the same sign, at an uncorrected p within alpha

    @property
    def unconfirmed(self) -> np.ndarray:
        return self.main.significant & ~self.holds & (self.measured is not None)

    @property
    def overlooked(self) -> np.ndarray:
        """The edges that differ in the measured matrices, and not even nominally when generated."""
        if self.measured is None:
            return np.zeros_like(self.holds)
        return self.measured.significant & ~self.main.significant & ~(self.main.p <= 0.05)


@dataclass(frozen=True, eq=False)
class Study:
    """The two mappings are by the kind of matrix, the cohort's own first."""

    cohort: Cohort
    plan: Plan
    contrasts: list[Contrast]
    classification: dict[str, Classification]
    reliability: dict[str, Reliability]
    embedding: np.ndarray | None  # [scans, 2]
    notes: list[str]  # what was left out or not done
    warnings: list[str]  # what does not hold in the measured matrices


def run_study(cohort: Cohort, plan: Plan = Plan()) -> Study:
    """Compare the groups, classify them, and measure retest, as far as the cohort allows each."""
    if plan.log:
        measured = None if cohort.measured is None else _log(cohort.measured)
        cohort = replace(cohort, edges=_log(cohort.edges), measured=measured)
    notes = list(cohort.notes)
    pairs = _pairs(cohort, plan, notes)
    contrasts = [_contrast(cohort, pair, plan.testing, len(pairs)) for pair in pairs]
    notes += [note for contrast in contrasts for note in _remarks(contrast.main)]
    kinds = {cohort.description: cohort.edges}
    if cohort.measured is not None:
        kinds["measured"] = cohort.measured
    classified = _classifiable(cohort, pairs, notes)
    # A change between two conditions is no unreliability, so retest stays within a group.
    units = np.char.add(np.char.add(cohort.people, "\n"), cohort.groups)
    classification, retest = {}, {}
    for kind, edges in kinds.items():
        if classified.any():
            classification[kind] = cross_validate(
                edges[classified],
                cohort.groups[classified],
                cohort.people[classified],
                cohort.covariates[classified],
                plan.testing.seed,
            )
        if found := reliability(edges, units):
            retest[kind] = found
    common = np.all([found.common for found in retest.values()], axis=0)  # so that means compare
    retest = {kind: replace(found, common=common) for kind, found in retest.items()}
    embedding = tsne(cohort.edges, plan.testing.seed)
    warnings = _warnings(contrasts, list(classification.values()))
    return Study(cohort, plan, contrasts, classification, retest, embedding, notes, warnings)


def _log(edges: np.ndarray) -> np.ndarray:
    return np.sign(edges) * np.log1p(np.abs(edges))


def _pairs(cohort: Cohort, plan: Plan, notes: list[str]) -> list[tuple[str, str]]:
    sizes = cohort.sizes()
    if plan.pairs:
        pairs = [(_group(first, sizes), _group(second, sizes)) for first, second in plan.pairs]
        if any(first == second for first, second in pairs):
            raise InputError("--compare needs two different groups")
        return list(dict.fromkeys(pairs))
    if len(sizes) > MAX_GROUPS:
        raise InputError(
            f"the group column has {len(sizes)} values, and at most {MAX_GROUPS} are compared in"
            " every pair; choose another with --group, or pairs with --compare"
        )
    notes += [
        f"The group {name} has one person: not compared." for name in sizes if sizes[name] < 2
    ]
    names = sorted((n for n in sizes if sizes[n] > 1), key=lambda n: label_key(n) not in CONTROLS)
    if len(names) < 2:
        notes.append("No groups are compared: that needs a table with two groups (--group).")
    return list(combinations(names, 2))


def _group(name: str, sizes: dict[str, int]) -> str:
    for group in sizes:
        if label_key(group) == label_key(name):
            return group
    raise InputError(f"no scan is in the group {name!r}; the groups are {list(sizes)[:20]}")


def _contrast(cohort: Cohort, pair: tuple[str, str], testing: Testing, count: int) -> Contrast:
    def test(edges: np.ndarray) -> Comparison:
        return compare(edges, cohort.groups, pair, cohort.people, cohort.covariates, testing, count)

    main = test(cohort.edges)
    if cohort.measured is None:
        return Contrast(main, None, np.zeros_like(main.significant))
    measured = test(cohort.measured)
    return Contrast(main, measured, (measured.p <= testing.alpha) & (measured.t * main.t > 0))


def _remarks(comparison: Comparison) -> list[str]:
    remarks = []
    if comparison.left_out:
        who = "only one group" if comparison.paired else "both groups"
        remarks.append(f"{comparison.title} leaves out {comparison.left_out} scanned in {who}.")
    if min(comparison.people) < MIN_PEOPLE:
        remarks.append(
            f"{comparison.title} has a group of {min(comparison.people)} people: even a large"
            " difference may not be significant."
        )
    return remarks


def _classifiable(cohort: Cohort, pairs: list[tuple[str, str]], notes: list[str]) -> np.ndarray:
    """The scans of the compared groups that are large enough, if there are two such groups."""
    compared, sizes = {name for pair in pairs for name in pair}, cohort.sizes()
    large = [name for name in compared if sizes[name] >= MIN_PEOPLE]
    if small := sorted(compared - set(large)):
        notes.append(f"Not classified, with fewer than {MIN_PEOPLE} people: {', '.join(small)}.")
    return np.isin(cohort.groups, large) & (len(large) > 1)


def _warnings(contrasts: list[Contrast], classification: list[Classification]) -> list[str]:
    warnings = []
    for contrast in contrasts:
        if unconfirmed := contrast.unconfirmed.sum():
            warnings.append(
                f"{contrast.main.title}: {unconfirmed} of the {contrast.main.significant.sum()}"
                " differences in the generated matrices do not hold in the measured ones, and may"
                " come from the model."
            )
        if overlooked := contrast.overlooked.sum():
            warnings.append(
                f"{contrast.main.title}: {overlooked} differences in the measured matrices do not"
                " show in the generated ones; see them with --matrix measured."
            )
    if [result.above_chance for result in classification] == [True, False]:
        warnings.append(
            "The groups are told apart above chance in the generated matrices, but that does not"
            " hold in the measured ones."
        )
    return warnings
