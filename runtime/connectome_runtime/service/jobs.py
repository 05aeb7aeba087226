"""What the worker process does for the service."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from connectome_runtime.errors import InputError
from connectome_runtime.findings import Finding
from connectome_runtime.io import maps
from connectome_runtime.io.dicom import NoDiffusionSeries
from connectome_runtime.io.gradients import find_table
from connectome_runtime.io.nifti import open_image
from connectome_runtime.io.refusal import Refusal
from connectome_runtime.io.reporting import write_failure
from connectome_runtime.io.results import RECORD, as_finding, read_record
from connectome_runtime.options import Options
from connectome_runtime.worker import Engine


def check(engine: Engine, options: Options) -> str:
    """Raise now what would spoil every scan, and say what will compute."""
    return engine.pipeline(options).backend.description


def warm_up(engine: Engine, options: Options) -> None:
    """Load every kernel and network, so that the first real scan is as fast as the others."""
    from connectome_runtime.simulation.demo import demo_scan, write_series

    with tempfile.TemporaryDirectory() as folder:
        scan = write_series(demo_scan(), Path(folder))
        engine.pipeline(options).run(scan, Path(folder, "result"), options)


def process(
    engine: Engine,
    options: Options,
    scan: Path | Sequence[Path],
    folder: Path,
    source: dict[str, Any],
    findings: Sequence[Finding],
) -> str | None:
    """Write the result of a NIfTI file or of a series' DICOM files, or say why it is ignored."""
    pipeline = engine.pipeline(options)
    with tempfile.TemporaryDirectory() as alone:
        if not isinstance(scan, Path):
            _gather(scan, Path(alone))
            scan = Path(alone)
        elif reason := _why_ignored(scan):
            return reason
        try:
            pipeline.run(scan, folder, options, source=source, findings=findings)
        except InputError as error:
            if isinstance(error, NoDiffusionSeries) and not (folder / RECORD).exists():
                return error.cause
            if recorded_source(folder) != source:
                write_failure(folder, as_finding(error), options, source)
    return None


def recorded_source(folder: Path) -> dict[str, Any]:
    """What a result says it was made from; nothing if there is no readable result."""
    try:
        return read_record(folder / RECORD).get("source") or {}
    except (InputError, OSError):
        return {}


def _gather(files: Sequence[Path], folder: Path) -> None:
    """Give a series a folder to itself. Copies, unlike links, outlast the files' removal."""
    for number, file in enumerate(files):
        shutil.copyfile(file, folder / f"{number}.dcm")


def _why_ignored(path: Path) -> str | None:
    """Why a sound NIfTI file is not ours to process. A damaged one is, and gets its refusal."""
    try:
        image = open_image(path)
        if image.count == 1:
            image.read()
        elif image.count == 3:
            return "it has three volumes, like the V1 map that goes with an FA map"
        elif image.count != 6 and not find_table(path, Options()):
            return "it has several volumes but no gradient files"
    except InputError:
        return None
    try:
        if image.count == 1:
            maps.read_fa(image, None)
    except Refusal as refusal:
        return refusal.cause
    return None
