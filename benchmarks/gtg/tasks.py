"""The data sets of ../shared/graphs as tasks, each with its fixed heldout split."""

from dataclasses import dataclass

import numpy as np

from benchmarks.common import SHARED
from connectome_runtime.io.tables import read_table
from connectome_training.gtg.data import Graphs


@dataclass(frozen=True, eq=False)
class Task:
    train: Graphs
    heldout: Graphs


def load(name, source, target=None, *, only=None, labelled=False, transform=np.asarray):
    """`source` and `target` name arrays of the set. `only` keeps the people with that label."""
    with np.load(SHARED / "graphs" / name / "matrices.npz") as arrays:
        stacks = [key and transform(arrays[key]) for key in (source, target)]
    return _split(name, *stacks, only, labelled)


def super_resolution():
    """Differences in the left hemisphere's thickness, from 34 regions to 74."""
    stacks = []
    for file in ("measures.csv", "measures_destrieux.csv"):
        table = read_table(SHARED / "graphs" / "abide_freesurfer" / file)
        columns = [c for c in table.header if c.startswith("lh_") and c.endswith("_thickness")]
        thickness = np.column_stack([table.numbers(column) for column in columns])
        stacks.append(np.abs(thickness[:, :, None] - thickness[:, None]))
    return _split("abide_freesurfer", *stacks, None, False)


def simulated(count, nodes):
    """Sparse, heavy-tailed graphs whose weights fall with distance. For timing only."""
    rng = np.random.default_rng(0)
    places = rng.random((nodes, 3))
    usual = np.exp(8 - 25 * np.linalg.norm(places[:, None] - places, axis=2))
    graphs = np.empty((count, nodes, nodes), np.float32)
    for graph in graphs:
        sizes = rng.lognormal(0, 0.3, nodes)
        upper = np.triu(rng.poisson(usual * sizes * sizes[:, None]), 1)
        graph[:] = upper + upper.T
    return graphs


def _split(name, source, target, only, labelled):
    table = read_table(SHARED / "graphs" / name / "subjects.csv")
    label, split = np.array(table.text("label")), np.array(table.text("split"))
    people = table.text(table.require("person", "id"))
    graphs = Graphs.of(source, target, people, label if labelled else None)
    kept = label == only if only else True
    return Task(*(graphs[np.flatnonzero(kept & (split == side))] for side in ("train", "heldout")))
