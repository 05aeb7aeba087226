"""Which regions the scan shows too little of."""

from collections.abc import Sequence

import numpy as np

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.io.refusal import listed

LEAST_IN_VIEW = 1 / 3
LEAST_IN_MASK = 0.2  # the atlas spills past the cortex, so a whole region has 0.6 or more
CLIPPED = 0.8
MOST_MISSING = 0.5  # of all regions


def missing_regions(measurement: Measurement) -> np.ndarray:
    """[N], true of regions that lie mostly outside the field of view, or where there is no data."""
    regions = measurement.regions
    voxels = np.bincount(regions.labels.ravel(), minlength=len(regions.volume) + 1)[1:]
    drawn = voxels * measurement.tissue.grid.voxel_volume
    return (regions.coverage < LEAST_IN_VIEW) | (regions.volume <= LEAST_IN_MASK * drawn)


def names_of(which: np.ndarray, names: Sequence[str]) -> list[str]:
    return [names[index] for index in np.flatnonzero(which).tolist()]


def check_missing(missing: np.ndarray, names: Sequence[str]) -> list[Finding]:
    if not missing.any():
        return []
    cause = (
        f"{missing.sum()} of {len(names)} regions lie mostly outside the field of view or the"
        f" brain mask: {listed(names_of(missing, names), most=4)}"
    )
    if missing.mean() > MOST_MISSING:
        return [Finding("missing_regions", Severity.FAIL, cause, "scan the whole brain")]
    remedy = "their edges are NaN, so leave them out of analyses"
    return [Finding("missing_regions", Severity.WARN, cause, remedy)]


def check_clipped(coverage: np.ndarray, missing: np.ndarray, names: Sequence[str]) -> list[Finding]:
    clipped = names_of((coverage < CLIPPED) & ~missing, names)
    if not clipped:
        return []
    cause = f"the field of view clips {listed(clipped, most=4)}"
    return [Finding("clipped_regions", Severity.WARN, cause, "their measured weights may be low")]
