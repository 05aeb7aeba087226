"""The study's corrections on real networks: false positives, and a planted effect.

python -m benchmarks.study
"""

import numpy as np
from scipy import stats

from benchmarks.common import SHARED, table
from connectome_runtime.analysis.cohort import Cohort, join
from connectome_runtime.analysis.comparison import Correction, Testing, compare
from connectome_runtime.analysis.edges import ends
from connectome_runtime.analysis.networks import Reading, read_networks
from connectome_runtime.io.tables import read_table

SHUFFLES = 400
PLANTINGS = 300
PERMUTATIONS = 199
CORRECTIONS = (Correction.FDR, Correction.FWE, Correction.NBS)
# The set, its array, and the size of the smaller group.
SETS = [
    ("lausanne_scz83", "sc", 27),
    ("lausanne_scz83", "sc", 8),
    ("barcelona_ms76", "fa", 18),
    ("hnu1_retest70", "sc", 10),
]
HEADER = ["fdr", "fwe", "nbs", "SciPy: t-tests of scans, Benjamini-Hochberg"]


def load(name: str, array: str) -> Cohort:
    folder = SHARED / "graphs" / name
    networks = read_networks([folder / "matrices.npz"], Reading(array))
    return join(networks, read_table(folder / "subjects.csv"))


def random_group(cohort: Cohort, size: int, seed: int) -> np.ndarray:
    people = np.random.default_rng([1, seed]).choice(np.unique(cohort.people), size, replace=False)
    return np.isin(cohort.people, people)


def findings(edges: np.ndarray, chosen: np.ndarray, people: np.ndarray, seed: int) -> np.ndarray:
    """[methods, edges]: what each method of HEADER calls significant."""
    groups, found = np.where(chosen, "b", "a"), []
    for correction in CORRECTIONS:
        testing = Testing(correction, permutations=PERMUTATIONS, seed=seed)
        found.append(compare(edges, groups, ("a", "b"), people, testing=testing).significant)
    varying = np.nan_to_num(edges).std(0) > 0
    values = np.nan_to_num(edges[:, varying]).astype(float)
    usual = np.zeros(edges.shape[1], bool)
    p = stats.ttest_ind(values[chosen], values[~chosen]).pvalue
    usual[varying] = stats.false_discovery_control(p) <= 0.05
    return np.array([*found, usual])


def false_positive_rows():
    for name, array, size in SETS:
        cohort = load(name, array)
        alarms = [
            findings(cohort.edges, random_group(cohort, size, seed), cohort.people, seed).any(1)
            for seed in range(SHUFFLES)
        ]
        rates = (f"{rate:.3f}" for rate in np.mean(alarms, 0))
        yield [name, f"{size} and {len(set(cohort.people)) - size}", *rates]


def planted_rows():
    """Half of Lausanne's people lose half of each common edge among a hub and its neighbours."""
    cohort = load("lausanne_scz83", "sc")
    joins, common = ends(cohort.edges.shape[1]), (cohort.edges > 0).all(0)
    scores = []
    for seed in range(PLANTINGS):
        hub = np.random.default_rng(seed).choice(joins[:, common].ravel())
        regions = joins[:, common & (joins == hub).any(0)]
        planted = common & np.isin(joins, regions).all(0)
        chosen = random_group(cohort, 27, seed)
        edges = np.where(np.outer(chosen, planted), cohort.edges / 2, cohort.edges)
        found = findings(edges, chosen, cohort.people, seed)
        false_share = found[:, ~planted].sum(1) / np.maximum(found.sum(1), 1)
        scores.append([found[:, planted].mean(1), false_share])
    names = ("Share of planted edges found", "Share of findings that are false")
    for name, row in zip(names, np.mean(scores, 0), strict=True):
        yield [name, *(f"{share:.3f}" for share in row)]


if __name__ == "__main__":
    table([f"Any finding in {SHUFFLES} shuffles", "People", *HEADER], false_positive_rows())
    table([f"Mean of {PLANTINGS} planted effects", *HEADER], planted_rows())
