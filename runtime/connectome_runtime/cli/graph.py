"""`connectome-graph`."""

from pathlib import Path
from typing import Any

import click

from connectome_runtime.cli.command import Command
from connectome_runtime.cli.device import device_option

_PATH = click.Path(path_type=Path)


@click.command("connectome-graph", cls=Command)
@click.argument("matrices", nargs=-1, required=True, type=_PATH)
@click.option(
    "-o",
    "--output",
    type=_PATH,
    required=True,
    help="A folder, or a matrix file beside which the other results go.",
)
@click.option("--bundle", type=_PATH, help="From connectome-export.  [default: the shipped one]")
@click.option("--score", is_flag=True, help="Score the result with the ten metrics.")
@click.option(
    "--against",
    type=_PATH,
    help="The true matrices, if they are not MATRICES themselves. Implies --score.",
)
@click.option("--residuals", is_flag=True, help="Draw truth, result and their difference.")
@click.option("--unusual", is_flag=True, help="List the regions that are unusually weak.")
@click.option("--no-model", is_flag=True, help="Only convert MATRICES, or score them as they are.")
@device_option
@click.version_option(package_name="connectome-edge")
def main(**options: Any) -> None:
    """Reconstruct, translate, embed or classify connectivity matrices.

    MATRICES are .npy, .npz, .mat, .graphml or text files, or folders of them. Where a file holds
    several arrays, name one: matrices.npz:sc
    """
    from connectome_runtime.graph_job import GraphJob

    for line in GraphJob(**options).run():
        click.echo(line)


if __name__ == "__main__":
    main()
