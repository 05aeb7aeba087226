"""`connectome-study`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from connectome_runtime.cli.cohort import cohort_options, read_cohort
from connectome_runtime.cli.command import Command

if TYPE_CHECKING:
    from connectome_runtime.analysis.study import Study


@click.command(cls=Command, context_settings={"show_default": True})
@cohort_options(table_required=False)
@click.option(
    "-o",
    "--output",
    default="study",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for the report and its tables.",
)
@click.option(
    "--covariate", "covariates", multiple=True, metavar="COLUMN", help="Adjust for it. Repeatable."
)
@click.option(
    "--factor",
    "factors",
    multiple=True,
    metavar="COLUMN",
    help="A covariate whose numbers are categories.",
)
@click.option(
    "--compare",
    "pairs",
    nargs=2,
    multiple=True,
    metavar="REFERENCE GROUP",
    help="Compare these groups, not every pair. Repeatable.",
)
@click.option(
    "--correction",
    type=click.Choice(["fdr", "fwe", "nbs", "none"]),
    default="fdr",
    help="False discovery rate, family-wise error rate or the network-based statistic.",
)
@click.option("--alpha", type=click.FloatRange(0, 1, min_open=True, max_open=True), default=0.05)
@click.option("--permutations", type=click.IntRange(100, 1_000_000), default=2000)
@click.option(
    "--nbs-threshold",
    type=click.FloatRange(min=0, min_open=True),
    default=3.1,
    help="The |t| above which edges form components.",
)
@click.option("--log", is_flag=True, help="Analyse log(1 + weight), as suits streamline counts.")
@click.option(
    "--keep-empty-regions",
    is_flag=True,
    help="In matrix files, count a region without any edge as zeros, not as missing.",
)
@click.option("--seed", type=click.IntRange(0, 2**31), default=0)
def main(
    output: Path,
    pairs: tuple[tuple[str, str], ...],
    correction: str,
    alpha: float,
    permutations: int,
    nbs_threshold: float,
    log: bool,
    keep_empty_regions: bool,
    seed: int,
    **inputs: Any,
) -> None:
    """Compare groups of connectomes, and write one HTML report with its tables.

    MATRICES are folders of results from connectome-run, connectome-serve or connectome-bids;
    or matrix files, or folders of them; or one stack in the table's order.
    """
    from connectome_runtime.analysis.comparison import Correction, Testing
    from connectome_runtime.analysis.study import Plan, run_study
    from connectome_runtime.report.study_files import check_destination, write_study

    check_destination(output)
    cohort = read_cohort(**inputs, empty_is_missing=not keep_empty_regions)
    testing = Testing(Correction(correction), alpha, permutations, nbs_threshold, seed)
    study = run_study(cohort, Plan(pairs, testing, log))
    report = write_study(study, output)
    _summarise(study)
    click.echo(f"Report: {report}")


def _summarise(study: "Study") -> None:
    cohort, testing = study.cohort, study.plan.testing
    click.echo(f"{len(cohort.names)} scans of {len(set(cohort.people))} people")
    for comparison in (contrast.main for contrast in study.contrasts):
        signs = comparison.t[comparison.significant]
        click.echo(
            f"{comparison.title}: {(signs > 0).sum()} increased and {(signs < 0).sum()} decreased"
            f" of {comparison.tested.sum()} edges (correction {testing.correction})"
        )
    for kind, result in study.classification.items():
        click.echo(
            f"Classification, {kind}: accuracy {result.scores.accuracy:.2f} (largest group"
            f" {result.majority.accuracy:.2f}), F1 {result.scores.f1:.2f}"
        )
    for kind, retest in study.reliability.items():
        click.echo(f"Retest, {kind}: mean ICC {retest.mean_icc:.2f} over {retest.people} people")
    for note in study.notes:
        click.echo(f"Note: {note}", err=True)
    for warning in study.warnings:
        click.echo(f"Warning: {warning}", err=True)


if __name__ == "__main__":
    main()
