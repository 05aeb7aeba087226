"""The option that every command with a network shares."""

import click

device_option = click.option(
    "--device",
    type=click.Choice(["auto", "cpu", "cuda", "tensorrt"]),
    default="auto",
    show_default=True,
    help="Where to compute. auto takes the fastest path that works; a named one must work.",
)
