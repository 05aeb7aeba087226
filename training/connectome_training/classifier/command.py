"""`connectome-train classifier`."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from connectome_runtime.cli.cohort import cohort_options, read_cohort
from connectome_runtime.cli.command import Command
from connectome_training.options import training_options

if TYPE_CHECKING:
    import numpy as np

    from connectome_training.classifier.train import Examples


@click.command("classifier", cls=Command)
@cohort_options(table_required=True)
@click.option(
    "--layers",
    "depths",
    type=click.IntRange(0, 8),
    multiple=True,
    default=(3, 0),
    show_default=True,
    help="The GCN's depth; 0 is a linear head. Repeat it to let several depths vote.",
)
@training_options
def main(
    depths: tuple[int, ...],
    output: Path,
    epochs: int | None,
    folds: int | None,
    device: str,
    seed: int,
    quiet: bool,
    **inputs: Any,
) -> None:
    """Train the GCN classifier on existing matrices.

    MATRICES are folders of results, matrix files, or one stack in the table's order.
    """
    cohort = read_cohort(**inputs, empty_is_missing=False, with_measured=False)

    from connectome_runtime.analysis.edges import to_matrix
    from connectome_training import run
    from connectome_training.classifier.ensemble import Design
    from connectome_training.classifier.train import Examples, cross_validate, train

    regions = cohort.regions if cohort.named else None
    examples = Examples(to_matrix(cohort.edges), cohort.groups, cohort.people, regions)
    design = Design(depths=tuple(dict.fromkeys(depths)), epochs=epochs or Design.epochs)
    identity = run.fingerprint(cohort.edges, cohort.groups, cohort.people, design, folds, seed)
    with run.start(output, device, identity, progress=not quiet) as job:
        if job.leads:
            for note in cohort.notes:
                click.echo(note, err=True)
        tested = {}
        if folds:
            tested = _scores(examples, cross_validate(examples, folds, design, seed, job))
        checkpoint = train(examples, design, seed, job)
        trained_on = checkpoint.trained_on | {"measure": cohort.description, "heldout": tested}
        job.finish(replace(checkpoint, trained_on=trained_on))
        if job.leads:
            for name, found in tested.items():
                click.echo(f"{name}: " + ", ".join(f"{k} {v:.3f}" for k, v in found.items()))
            click.echo(f"Wrote {output}")


def _scores(examples: "Examples", probabilities: "np.ndarray") -> dict[str, dict[str, float]]:
    """The cross-validated scores beside the majority's, with each person counted once."""
    import numpy as np

    from connectome_runtime.analysis.classification import scores
    from connectome_runtime.analysis.reliability import person_means

    units, label = examples.units()
    truth = person_means(label[:, None], units)[:, 0].round()
    predicted = person_means(probabilities, units).argmax(1)
    largest = np.full(len(truth), np.argmax(list(examples.sizes().values())))
    return {
        "Cross-validated": asdict(scores(truth, predicted)),
        "Always the largest group": asdict(scores(truth, largest)),
    }
