"""The test inputs: each `accuracy` scan as it is, degraded, as an FA map, and damaged."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, shared_tool
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.measure import measure
from connectome_runtime.inference.features import CROSSING
from connectome_runtime.io.scans import read_scan
from connectome_runtime.simulation import lesions
from connectome_training.data.example import load_examples, save_examples
from connectome_training.data.pairs import example

CUT_MM = 22.0
LESIONS = {"callosum": lesions.callosum(), "leucotomy": lesions.leucotomy(CUT_MM)}


def cases(cohort, work):
    """{case: examples}, each list in the manifest's order."""
    found = []
    for row in shared_tool("score").manifest():
        if row["use"] == "accuracy":
            path = work / f"cases-{row['scan']}-{cohort.identity}.npz"
            if not path.exists():
                save_examples(path, list(_measure(row, cohort)))
            found.append(load_examples(path))
    names = ("full", "poor", "fa", *LESIONS)
    return dict(zip(names, map(list, zip(*found, strict=True)), strict=True))


def severed():
    """Each test's name and lesion, the edges [90, 90] that it cuts, and those it should spare.

    A region that reaches across the frontal cut has tracts that never meet it, so that lesion is
    scored both with and without such regions.
    """
    yield "Corpus callosum", "callosum", CROSSING, ~CROSSING
    points, regions = aal90().probes
    ahead = np.bincount(regions, points[1] > CUT_MM) / np.bincount(regions)
    for name, front, back in (
        ("Frontal cut, regions wholly on one side", ahead == 1, ahead == 0),
        ("Frontal cut, every region by its larger part", ahead > 0.5, ahead <= 0.5),
    ):
        cut = np.outer(front, back)
        yield name, "leucotomy", cut | cut.T, np.outer(front, front) | np.outer(back, back)


def _measure(row, cohort):
    folder = SHARED / "scans" / row["scan"]
    about = {"person": row["person"], "scan": row["scan"], "variant": 0, "referenced": True}
    about["target"] = np.log1p(np.loadtxt(folder / "reference" / "connectome.tsv"))
    scan = read_scan(folder / "dwi.nii.gz")
    whole = measure(scan)
    yield example(whole, "full", lesion="", **about)
    with tempfile.TemporaryDirectory() as temporary:
        shared_tool("degrade").degrade(folder, Path(temporary))
        yield example(measure(read_scan(Path(temporary, "dwi.nii.gz"))), "poor", lesion="", **about)
    fa_map = read_scan(folder / "reference" / "fa.nii.gz")
    borrowed = measure(fa_map, population=cohort.population([row["person"]]))
    yield example(borrowed, "fa", lesion="", **about)
    for name, lesion in LESIONS.items():
        damaged = _isotropic(scan, lesions.loss_on(scan.grid, whole.warp, lesion) > 0)
        yield example(measure(damaged), "full", lesion=name, **about)


def _isotropic(scan, where):
    """The raw series with one signal for all directions there. Training damages tensors instead."""
    series = scan.content
    volumes = np.array(list(series.volumes))
    mean = volumes[series.weighted].mean(axis=0)
    for index in np.flatnonzero(series.weighted):
        volumes[index, where] = mean[where]
    return replace(scan, content=replace(series, volumes=list(volumes)))
