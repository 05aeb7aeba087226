"""Rebuilds the shipped bundle from the data: `python -m connectome_training.shipped SCANS`."""

from pathlib import Path

import click
import numpy as np

from connectome_runtime.analysis.edges import to_matrix
from connectome_runtime.cli.command import Command
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.inference.bundle import SHIPPED
from connectome_runtime.io.scans import file_hash
from connectome_runtime.io.tables import read_table
from connectome_runtime.options import Options
from connectome_training.checkpoint import Checkpoint
from connectome_training.data.cohort import Cohort, build
from connectome_training.data.sources import Source
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.evaluate import predict
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.diffuser.train import Trained, train
from connectome_training.gtg import train as gtg
from connectome_training.gtg.data import Graphs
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


def healthy_graphs(cohort: Cohort, diffuser: Checkpoint) -> Graphs:
    """What GTG learns from: the diffuser's connectomes of whole and undamaged brains."""
    healthy = [e for e in cohort.examples if not e.lesion and np.isfinite(e.target).all()]
    found = predict(ConnectomeDiffuser.restore(diffuser), healthy, steps=10)
    weights = to_matrix(np.expm1([prediction.mean for prediction in found]))
    return Graphs.of(weights, people=[e.person for e in healthy], regions=aal90().names)


def _manifest(folder: Path) -> list[tuple[str, ...]]:
    table = read_table(folder / "manifest.tsv")
    return list(zip(*map(table.text, ("scan", "person", "use")), strict=True))


@click.command(cls=Command)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--work", type=click.Path(path_type=Path), default=WORK, show_default=True)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="Default: in the package.")
def main(folder: Path, work: Path, output: Path | None) -> None:
    """Train both models on the scans in FOLDER's manifest.tsv, and export them."""
    from connectome_export.bundling import export, read_recipes

    cohort, trained, run = train_diffuser(folder, work)
    checkpoints = {
        work / "diffuser.pt": trained.checkpoint,
        work / "gtg.pt": gtg.train(
            healthy_graphs(cohort, trained.checkpoint), run=run, name="gtg "
        ),
    }
    for path, checkpoint in checkpoints.items():
        checkpoint.save(path)
    bundle = export(read_recipes(checkpoints), output or SHIPPED).bundle
    megabytes = sum(path.stat().st_size for path in bundle.folder.iterdir()) / 1e6
    click.echo(f"Wrote {bundle.folder} ({megabytes:.1f} MB)")


if __name__ == "__main__":
    main()
