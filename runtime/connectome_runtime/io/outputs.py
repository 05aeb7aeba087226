"""The files of a result."""

import time
from pathlib import Path

import numpy as np

from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.io import exports
from connectome_runtime.io.matrices import format_matrix
from connectome_runtime.io.nifti import write_volume
from connectome_runtime.io.reporting import add_report
from connectome_runtime.io.results import publishing, write_record
from connectome_runtime.report.qc_image import write_qc_image
from connectome_runtime.result import Direct, Result

TABLES = ("connectome", "measured", "reconstructed", "embedding", "spread")


def write_result(folder: Path, result: Result, report: bool, start: float) -> None:
    """Replace the result in a folder, and complete `result.seconds` for a run begun at `start`."""
    began = time.perf_counter()
    with publishing(folder) as staging:
        write_qc_image(staging / "qc.png", result)
        if result.direct and result.measurement:
            _write_networks(staging, result, result.direct)
            _write_labels(staging / "labels.nii.gz", result.measurement, result)
        now = time.perf_counter()
        result.seconds.update(write=now - began, total=now - start)
        write_record(staging, result.record, (path.name for path in staging.iterdir()))
        if report:
            add_report(staging, result.record)


def _write_networks(folder: Path, result: Result, direct: Direct) -> None:
    for name in TABLES:
        if (table := getattr(result, name)) is not None:
            (folder / f"{name}.tsv").write_bytes(format_matrix(table).encode())
    if result.samples is not None:
        np.save(folder / "samples.npy", result.samples.astype(np.float32))
    exports.write_measures(folder, direct.measurement, direct.atlas, direct.missing)
    if result.connectome is not None:
        exports.write_network(folder, "connectome", result.connectome, aal90())
    if result.measured is not None:
        exports.write_network(folder, "measured", result.measured, direct.atlas)
    if direct.values is not None:
        path = folder / "atlas_labels.nii.gz"
        _write_labels(path, direct.measurement, result, direct.values)


def _write_labels(
    path: Path, measurement: Measurement, result: Result, values: np.ndarray | None = None
) -> None:
    labels = measurement.regions.labels
    whole = np.zeros(result.layout.grid.shape, np.uint8 if values is None else np.int32)
    whole[result.box][measurement.tissue.box] = labels if values is None else values[labels]
    write_volume(path, whole, result.layout)
