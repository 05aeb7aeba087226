"""connectome-run"""

import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from connectome_runtime.cli.command import Command
from connectome_runtime.cli.options import PATH, run_options
from connectome_runtime.cli.startup import quick_imports
from connectome_runtime.errors import ConnectomeError
from connectome_runtime.options import FRAMES, TENSOR_ORDERS, Options

if TYPE_CHECKING:
    from connectome_runtime.pipeline import Pipeline
    from connectome_runtime.result import Result
    from connectome_runtime.scan import Scan

TARGET_SECONDS = 2.5
ONE_SCAN_ONLY = ("mask", "v1")
FIRST_RUN = "First run: compiling the voxel kernels for this machine. Later runs reuse them."


@click.command(cls=Command)
@click.argument("scans", nargs=-1, type=PATH, metavar="SCAN...")
@click.option(
    "-o",
    "--output",
    type=PATH,
    metavar="DIR",
    help="The result folder; for several scans, the parent of theirs. [default: NAME_connectome]",
)
@click.option("--demo", is_flag=True, help="Run on a simulated scan.")
@click.option("--doctor", is_flag=True, help="Check this machine's drivers, libraries and devices.")
@click.option("--bval", type=PATH, help="The b-values. [default: beside the scan]")
@click.option("--bvec", type=PATH, help="The directions, as FSL has them. [default: likewise]")
@click.option("--grad", type=PATH, help="An MRtrix gradient table, in place of those two.")
@click.option("--mask", type=PATH, help="A brain mask on the scan's grid.")
@click.option("--v1", type=PATH, help="The principal directions that go with an FA map.")
@click.option(
    "--tensor-order",
    type=click.Choice(TENSOR_ORDERS, case_sensitive=False),
    help="The tool whose order six tensor volumes are in.",
)
@click.option(
    "--frame",
    type=click.Choice(FRAMES),
    help="The axes of the directions or tensors, if not the format's own.",
)
@click.option("--series", type=int, metavar="N", help="The number of a DICOM series.")
@click.option("--report", is_flag=True, help="Also write report.html.")
@run_options
@click.version_option(package_name="connectome-edge")
def main(
    scans: tuple[Path, ...],
    output: Path | None,
    demo: bool,
    doctor: bool,
    bundle: Path | None,
    device: str,
    fp16: bool,
    **choices: Any,
) -> None:
    """Turn diffusion MRI scans into AAL90 connectomes.

    A SCAN is a 4D NIfTI with its .bval and .bvec beside it, a DICOM folder, a tensor image or an
    FA map. Research software, not a medical device.
    """
    start, options = time.perf_counter(), Options(**choices)
    if bool(scans) + demo + doctor != 1:
        raise click.UsageError("give one of: scans, --demo or --doctor")
    if len(scans) > 1 and (named := [name for name in ONE_SCAN_ONLY if choices[name]]):
        raise click.UsageError(f"--{named[0]} belongs to one scan, but {len(scans)} were given")
    if doctor:
        return _doctor(bundle, fp16)

    with quick_imports():
        from connectome_runtime.imaging.device import kernels_are_cached
        from connectome_runtime.io.naming import result_folders
        from connectome_runtime.pipeline import Pipeline

    pipeline = Pipeline(bundle, device, fp16)
    for note in pipeline.backend.notes:
        click.echo(f"Note: {note}", err=True)
    if not kernels_are_cached():
        click.echo(FIRST_RUN, err=True)
    if demo:
        from connectome_runtime.simulation.demo import demo_scan

        done = [_run(pipeline, demo_scan(), output or Path("demo_connectome"), options)]
    else:
        done = [_run(pipeline, *job, options) for job in result_folders(scans, output).items()]
    if len(done) > 1:
        seconds = time.perf_counter() - start
        click.echo(f"{sum(done)} of {len(done)} scans gave a connectome, in {seconds:.1f} s")
    if not all(done):
        sys.exit(1)


def _run(pipeline: "Pipeline", scan: "Path | Scan", folder: Path, options: Options) -> bool:
    """Process one scan and say how it went. A bad one gets one line, and stops no other."""
    name, source = (
        (scan, None) if isinstance(scan, Path) else ("Simulated scan", {"simulated": True})
    )
    try:
        result = pipeline.run(scan, folder, options, source)
    except ConnectomeError as error:
        problem = str(error)
    except OSError as error:  # a failed write names no file
        problem = f"{error.filename or folder}: {error.strerror or error}"
    except MemoryError:
        problem = "there is not enough memory"
    except Exception as error:  # a fault of ours; the Python API shows its traceback
        problem = f"an unforeseen {type(error).__name__} stopped the work"
    else:
        if not result.verdict.failures:
            click.echo(f"{name} -> {folder}\n{_summary(result, pipeline.backend.description)}")
            return True
        problem = "{0.cause}; {0.remedy} [{0.code}]".format(result.verdict.failures[0])
    click.echo(f"Error: {name}: {problem.removeprefix(f'{name}: ')}", err=True)
    return False


def _summary(result: "Result", device: str) -> str:
    from connectome_runtime.io.refusal import listed

    lines = [f"quality: {result.status}"]
    lines += [f"  {f.severity} [{f.code}] {f.cause}; {f.remedy}" for f in result.findings]
    if result.unusual_regions:
        lines.append(f"unusual for a healthy brain: {listed(result.unusual_regions)}")
    if result.classes:
        lines.append("classes: " + ", ".join(f"{c} {p:.2f}" for c, p in result.classes.items()))
    stages = dict(result.seconds)
    total = stages.pop("total")
    against = "within" if total <= TARGET_SECONDS else "over"
    lines.append(f"time: {total:.2f} s on {device}, {against} the {TARGET_SECONDS} s target")
    lines.append("  " + ", ".join(f"{stage} {seconds:.2f}" for stage, seconds in stages.items()))
    return "\n".join(f"  {line}" for line in lines)


def _doctor(bundle: Path | None, fp16: bool) -> None:
    from connectome_runtime.inference.bundle import Bundle
    from connectome_runtime.inference.doctor import diagnose

    for line in diagnose(Bundle.load(bundle), fp16):
        click.echo(line)
