"""`connectome-train diffuser`."""

from dataclasses import replace
from pathlib import Path

import click

from connectome_runtime.cli.command import Command
from connectome_runtime.errors import InputError
from connectome_runtime.options import TENSOR_ORDERS, Options
from connectome_training.diffuser.config import PRESETS
from connectome_training.options import training_options


@click.command("diffuser", cls=Command)
@click.argument("scans", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--references",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    help="A folder of AAL90 matrices named after the scans. Default: dense tracking.",
)
@click.option(
    "--participants",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table with a row for each scan or person, and perhaps a diagnosis.",
)
@click.option("--id", "id_column", help="The column that names the scans.")
@click.option("--person", "person_column", help="The column that tells whose scan it is.")
@click.option("--group", "group_column", help="The column of diagnoses.")
@click.option("--preset", type=click.Choice(list(PRESETS)), default="edge", show_default=True)
@click.option(
    "--variants",
    type=click.IntRange(min=0),
    help="Simulated heads for each person. Default: about 320 in all, and at most 36 each.",
)
@click.option(
    "--cache",
    type=click.Path(file_okay=False, path_type=Path),
    help="Where features are kept. Default: FILE.cache beside the checkpoint.",
)
@click.option("--tensor-order", type=click.Choice(TENSOR_ORDERS), help="Of six plain volumes.")
@training_options
def main(
    scans: tuple[Path, ...],
    references: Path | None,
    participants: Path | None,
    id_column: str | None,
    person_column: str | None,
    group_column: str | None,
    preset: str,
    variants: int | None,
    cache: Path | None,
    tensor_order: str | None,
    output: Path,
    epochs: int | None,
    folds: int | None,
    device: str,
    seed: int,
    quiet: bool,
) -> None:
    """Train ConnectomeDiffuser on SCANS, and with diagnoses its classifier too."""
    from connectome_runtime.analysis.participants import Columns
    from connectome_training import run
    from connectome_training.data.cohort import build
    from connectome_training.data.sources import classes_of, find_sources
    from connectome_training.diffuser import train

    columns = Columns(id_column, person_column, group_column)
    if columns != Columns() and not participants:
        raise InputError("--id, --person and --group name columns of --participants; give that too")
    options = Options(tensor_order=tensor_order)
    sources = find_sources(scans, references, participants, columns, options)
    config = replace(PRESETS[preset], classes=classes_of(sources))
    config = replace(config, epochs=epochs or config.epochs)
    left_out = train.choose_left_out(sources, folds, seed)

    with run.start(output, device, progress=not quiet) as job:
        if job.leads:
            click.echo(
                f"{len(sources)} scans of {len({source.person for source in sources})} people,"
                f" {sum(source.reference is not None for source in sources)} with a reference;"
                f" diagnoses: {', '.join(config.classes) or 'none'}"
            )
        cohort = build(sources, cache or output.with_suffix(".cache"), variants, seed, job)
        job = replace(job, identity=run.fingerprint(cohort.identity, config, folds, seed))
        checkpoint = train.train(cohort, config, left_out, seed, job).checkpoint
        job.finish(checkpoint)
        if job.leads:
            click.echo("On people left out of training (their population's mean has skill 0):")
            for acquisition, row in checkpoint.trained_on["left_out"].items():
                figures = ", ".join(f"{name} {round(value, 3)}" for name, value in row.items())
                click.echo(f"  {acquisition}: {figures.replace('_', ' ')}")
            click.echo(f"Wrote {output}")
