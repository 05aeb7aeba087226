"""A study of simulated results, and the classifier."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import statsmodels.api as sm
from tests.study.results import simulated_edges, write_cohort

from benchmarks.common import seconds
from connectome_runtime.analysis.comparison import Correction, Testing, compare

SAMPLED_EDGES = 200  # that statsmodels fits; its time is scaled to all


def rows(people: int = 1000) -> Iterator[tuple[str, str, str]]:
    yield from _edge_tests(people)
    with tempfile.TemporaryDirectory() as name:
        for count in (40, people):
            folder = Path(name) / str(count)
            inputs = [folder / "results", "-p", write_cohort(folder, count)]
            study = ["connectome_runtime.cli.study", "--covariate", "age", "-o", folder / "study"]
            yield (
                f"connectome-study, {count} result folders, cold",
                f"{_command(*study, *inputs):.1f} s",
                "generated and measured: tests, classification, t-SNE and report",
            )
            if count == 40:
                train = ["connectome_training.cli", "classifier", "--quiet", "-o", folder / "m.pt"]
                yield (
                    f"connectome-train classifier, {count} people, cold",
                    f"{_command(*train, *inputs):.1f} s",
                    "five GCNs and five linear heads",
                )


def _edge_tests(people: int) -> Iterator[tuple[str, str, str]]:
    edges, groups = simulated_edges(people), np.resize(["a", "b"], people)
    covariates = np.random.default_rng(0).normal(size=(people, 3))
    tested = np.flatnonzero(edges.any(0))
    design = np.column_stack([groups == "b", np.ones(people), covariates])

    def ours(correction: Correction):
        return compare(edges, groups, ("a", "b"), None, covariates, Testing(correction))

    def loop() -> list[float]:
        return [sm.OLS(edges[:, i], design).fit().tvalues[0] for i in tested[:SAMPLED_EDGES]]

    peer = seconds(loop) * len(tested) / SAMPLED_EDGES
    gap = np.abs(ours(Correction.NONE).t[tested[:SAMPLED_EDGES]] - loop()).max()
    what = f"{len(tested)} edges of {people} people, 3 covariates"
    yield (
        f"Uncorrected tests, {what}",
        f"{seconds(lambda: ours(Correction.NONE)):.2f} s",
        f"statsmodels OLS loop {peer:.2f} s (scaled from {SAMPLED_EDGES}); t agrees to {gap:.0e}",
    )
    for correction in (Correction.FDR, Correction.NBS):
        yield (
            f"The same with {correction}, {Testing.permutations} permutations",
            f"{seconds(lambda correction=correction: ours(correction)):.2f} s",
            f"that loop for each permutation would take {peer * Testing.permutations:.0f} s",
        )


def _command(module: str, *arguments: object) -> float:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    return seconds(lambda: subprocess.run(command, check=True, capture_output=True), 1, False)
