"""`connectome-train gtg`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import click

from connectome_runtime.cli.command import Command
from connectome_training.options import training_options

_PATH = click.Path(path_type=Path)


@click.command("gtg", cls=Command)
@click.option("--source", type=_PATH, required=True, help="A stack, or a folder of matrix files.")
@click.option("--target", type=_PATH, help="What to translate to. It may have other regions.")
@click.option(
    "-p",
    "--participants",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="A table with a row for each graph. Needed if anyone has several.",
)
@click.option("--id", "id_", metavar="COLUMN", help="Names the files of a folder.")
@click.option("--person", metavar="COLUMN", help="Whose each graph is.  [default: person, or id]")
@click.option("--classify", metavar="COLUMN", help="Also learn these labels from the embeddings.")
@click.option("--preset", type=click.Choice(["edge", "paper"]), default="edge", show_default=True)
@click.option("--subtrees", type=click.IntRange(min=1), default=15, show_default=True)
@click.option("--hops", type=click.IntRange(1, 10), default=1, show_default=True)
@training_options
def main(
    source: Path,
    target: Path | None,
    participants: Path | None,
    id_: str | None,
    person: str | None,
    classify: str | None,
    preset: str,
    subtrees: int,
    hops: int,
    output: Path,
    epochs: int | None,
    folds: int | None,
    device: str,
    seed: int,
    quiet: bool,
) -> None:
    """Train GraphTreeGen to reconstruct graphs, or to translate them.

    Where a file holds several arrays, name one: --source matrices.npz:sc
    """
    if (id_ or person or classify) and not participants:
        raise click.UsageError("naming columns needs a table; give it with --participants")
    from connectome_runtime.analysis.participants import Columns
    from connectome_training.gtg.data import Graphs

    graphs = Graphs.read(source, target, participants, Columns(id_, person, classify))

    from connectome_training import run
    from connectome_training.gtg.config import PRESETS
    from connectome_training.gtg.train import cross_validate, train

    settings = PRESETS[preset]
    trees = replace(settings.subtrees, count=subtrees, hops=hops)
    settings = replace(settings, subtrees=trees, epochs=epochs or settings.epochs, seed=seed)
    identity = run.fingerprint(*vars(graphs).values(), settings, folds)
    with run.start(output, device, identity, progress=not quiet) as job:
        tested = cross_validate(graphs, folds, settings, job) if folds else []
        checkpoint = train(graphs, settings, job)
        job.finish(replace(checkpoint, trained_on=checkpoint.trained_on | {"folds": tested}))
        if job.leads:
            for number, scores in enumerate(tested, 1):
                click.echo(f"Fold {number}: {_describe(scores)}")
            click.echo(f"Validation: {_describe(checkpoint.trained_on['validation'])}")
            click.echo(f"Wrote {output}")


def _describe(scores: Mapping[str, float]) -> str:
    text = "MAE {mae:.4g}, against {training_mean_mae:.4g} for the training mean"
    if "accuracy" in scores:
        text += "; accuracy {accuracy:.3f}, against {majority_accuracy:.3f} for the largest group"
    if scores["mae"] > 0.98 * scores["training_mean_mae"]:
        text += ". This is little or no better than the average graph"
    return text.format(**scores)
