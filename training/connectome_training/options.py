"""The command-line options that all models share."""

from collections.abc import Callable
from pathlib import Path

import click

_OPTIONS = (
    click.option(
        "-o",
        "--output",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
        metavar="FILE.pt",
        help="The checkpoint. Learning curves are written beside it.",
    ),
    click.option(
        "--epochs", type=click.IntRange(min=1), help="Passes over the data, if not the preset's."
    ),
    click.option(
        "--folds",
        type=click.IntRange(min=2),
        help="First cross-validate, with this many folds of people.",
    ),
    click.option(
        "--device", type=click.Choice(["auto", "cpu", "cuda"]), default="auto", show_default=True
    ),
    click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True),
    click.option("--quiet", is_flag=True, help="Show no progress."),
)


def training_options(command: Callable) -> Callable:
    """Add `output`, `epochs`, `folds`, `device`, `seed` and `quiet`."""
    for option in reversed(_OPTIONS):
        command = option(command)
    return command
