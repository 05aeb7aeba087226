"""The options of every command that processes scans."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from connectome_runtime.cli.device import device_option

PATH = click.Path(path_type=Path)

_RUN_OPTIONS = (
    device_option,
    click.option("--fp16", is_flag=True, help="Build TensorRT engines in half precision."),
    click.option("--bundle", type=PATH, help="A folder from connectome-export. [default: shipped]"),
    click.option(
        "--atlas", type=PATH, help="Your own MNI label image, for the direct measurement."
    ),
    click.option(
        "--steps",
        type=click.Choice([10, 50, 100]),
        default=100,
        show_default=True,
        help="Denoising steps.",
    ),
    click.option(
        "--samples", default=0, metavar="N", help="Draw N connectomes and write each edge's spread."
    ),
    click.option("--seed", default=0, show_default=True, help="Seed of the random draws."),
    click.option(
        "--fix-gradients",
        is_flag=True,
        help="Correct a flipped or permuted gradient table, where it would be refused.",
    ),
    click.option("--streamlines", is_flag=True, help="Also write the streamlines, as .tck."),
)


def run_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Add `bundle`, `device` and `fp16` for `Pipeline`; the others are fields of `Options`."""
    for option in reversed(_RUN_OPTIONS):
        command = option(command)
    return command
