"""connectome-export"""

from pathlib import Path

import click

from connectome_runtime.cli.command import Command


@click.command(cls=Command)
@click.argument(
    "checkpoints", nargs=-1, type=click.Path(exists=True, dir_okay=False, path_type=Path)
)
@click.option(
    "-o",
    "--out",
    required=True,
    metavar="BUNDLE",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder to write.",
)
@click.option(
    "--base",
    metavar="BUNDLE",
    type=click.Path(path_type=Path),
    help="Where the models that the checkpoints lack come from.  [default: the shipped bundle]",
)
@click.option("--tensorrt", is_flag=True, help="Also build a TensorRT engine for every graph.")
@click.option("--fp16", is_flag=True, help="Build the engines that a run with --fp16 uses.")
def main(
    checkpoints: tuple[Path, ...], out: Path, base: Path | None, tensorrt: bool, fp16: bool
) -> None:
    """Turn CHECKPOINTS into a bundle of ONNX graphs, checked against PyTorch.

    Models that they lack are taken from the base bundle if the node counts match, so a new
    diffuser alone gives a bundle for connectome-run. With no checkpoint, PyTorch is not needed.
    """
    if fp16 and not tensorrt:
        raise click.UsageError("--fp16 is for engines, so it needs --tensorrt")
    from connectome_export.bundling import export, read_recipes
    from connectome_runtime.inference.bundle import Bundle
    from connectome_runtime.inference.gpu.engines import TensorRT

    library = TensorRT(fp16=fp16) if tensorrt else None
    base_bundle = Bundle.load(base)
    done = export(read_recipes(checkpoints), out, base=base_bundle, tensorrt=library)

    for kind, model in done.bundle.models.items():
        origin = f", from {base or 'the shipped bundle'}" if kind in done.inherited else ""
        click.echo(f"{kind}: {model.nodes} nodes{origin}")
    for name, deviations in (("ONNX", done.deviations), ("TensorRT", done.engine_deviations)):
        if deviations:
            click.echo(f"{name} is within {max(deviations.values()):.1e} of PyTorch")
    if library:
        unchecked = "" if done.engine_deviations else "; they are checked when first used"
        click.echo(f"Built {len(done.bundle.graphs())} engines with {library.version}{unchecked}")
    click.echo(f"Wrote {out}")
