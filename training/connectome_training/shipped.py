"""Rebuilds the shipped bundle from the data: `python -m connectome_training.shipped SCANS`."""

from pathlib import Path

import numpy as np

from connectome_runtime.io.scans import file_hash
from connectome_runtime.io.tables import read_table
from connectome_runtime.options import Options
from connectome_training.data.cohort import Cohort, build
from connectome_training.data.sources import Source
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.train import Trained, train
from connectome_training.run import Run, fingerprint

WORK = Path("build", "shipped")
# The file to read for each `use` in the manifest. Partial brains and lone FA maps are left out.
FILES = {"accuracy": "dwi", "hard": "dwi", "fa_v1": "fa", "tensor": "tensor"}


def sources(folder: Path) -> list[Source]:
    found = []
    for name, person, use in _manifest(folder):
        if use in FILES:
            path = folder / name / "reference" / "connectome.tsv"
            reference = np.loadtxt(path) if path.exists() else None
            options = Options(tensor_order="fsl" if use == "tensor" else None)
            scan = folder / name / f"{FILES[use]}.nii.gz"
            found.append(Source(name, person, scan, reference, True, options=options))
    return found


def folds(folder: Path) -> list[set[str]]:
    """One for each person with a whole-brain reference."""
    people = {person for _, person, use in _manifest(folder) if use == "accuracy"}
    return [{person} for person in sorted(people)]


def train_diffuser(folder: Path, work: Path) -> tuple[Cohort, Trained, Run]:
    """Finished stages stay in `work`, so a second call, or the benchmark, does not repeat them."""
    cohort = build(sources(folder), work / "examples", run=Run(progress=True))
    code = map(file_hash, sorted((Path(__file__).parent / "diffuser").glob("*.py")))
    run = Run(
        output=work / "diffuser.pt", identity=fingerprint(cohort.identity, *code), progress=True
    )
    return cohort, train(cohort, PRESETS["edge"], folds(folder), run=run), run


def _manifest(folder: Path) -> list[tuple[str, ...]]:
    table = read_table(folder / "manifest.tsv")
    return list(zip(*map(table.text, ("scan", "person", "use")), strict=True))
