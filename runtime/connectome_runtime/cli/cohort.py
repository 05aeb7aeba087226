"""The options by which a command names matrices and their table of participants."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from connectome_runtime.analysis.cohort import Cohort

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


def cohort_options(table_required: bool) -> Callable[[Callable], Callable]:
    """Add the arguments that `read_cohort` takes first."""
    options = (
        click.argument(
            "matrices", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path)
        ),
        click.option(
            "-p",
            "--participants",
            type=_FILE,
            required=table_required,
            help="A table with a row for each person or scan.",
        ),
        click.option("--group", metavar="COLUMN", help="The groups.  [default: group, diagnosis]"),
        click.option(
            "--id", "id_", metavar="COLUMN", help="Names the scans.  [default: participant_id, id]"
        ),
        click.option(
            "--person", metavar="COLUMN", help="Whose each scan is.  [default: person, or the id]"
        ),
        click.option(
            "--matrix",
            metavar="NAME",
            help="From results: connectome (the default), measured, reconstructed, mean_fa or"
            " mean_length. From .npz and .mat files: the array's name.",
        ),
        click.option("--regions", type=_FILE, help="Region names, one a line."),
    )

    def decorate(command: Callable) -> Callable:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def read_cohort(
    matrices: tuple[Path, ...],
    participants: Path | None,
    group: str | None,
    id_: str | None,
    person: str | None,
    matrix: str | None,
    regions: Path | None,
    *,
    covariates: tuple[str, ...] = (),
    factors: tuple[str, ...] = (),
    empty_is_missing: bool = True,
    with_measured: bool = True,
) -> "Cohort":
    from connectome_runtime.analysis.cohort import join
    from connectome_runtime.analysis.networks import Reading, read_networks
    from connectome_runtime.analysis.participants import Columns
    from connectome_runtime.io.tables import read_table

    table = read_table(participants) if participants else None
    for column in filter(None, (group, id_, person, *covariates, *factors)):
        if table is not None:  # before the wait for a thousand matrices
            table.require(column)
    others = tuple(filter(None, (participants, regions)))
    reading = Reading(matrix, regions, empty_is_missing, with_measured, others)
    columns = Columns(id_, person, group, covariates, factors)
    return join(read_networks(matrices, reading), table, columns)
