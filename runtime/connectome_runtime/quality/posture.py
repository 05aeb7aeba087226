"""Whether the header has the head the right way round."""

from dataclasses import replace

import numpy as np

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.imaging.device import Device
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.imaging.registration import register
from connectome_runtime.scan import Grid

SURE_FIT = 0.53  # no turned head has fitted this well, so above it none is tried
CLEAR_GAIN = 0.08

# Each brings the head back, up to a swap of left and right, which the images cannot show.
TURNS = {
    "upside down": [[1, 0, 0], [0, 1, 0], [0, 0, -1]],
    "back to front": [[1, 0, 0], [0, -1, 0], [0, 0, 1]],
    "upside down and back to front": [[1, 0, 0], [0, -1, 0], [0, 0, -1]],
}


def check_posture(measurement: Measurement, device: Device) -> list[Finding]:
    """A poor fit may be an unusual brain, so it fails here only if a turned head fits better."""
    tissue, fit = measurement.tissue, measurement.warp.affine_fit
    if fit >= SURE_FIT:
        return []
    fits = {}
    for name, turn in TURNS.items():
        affine = np.vstack([turn @ tissue.grid.affine[:3], [0, 0, 0, 1]])
        turned = replace(tissue, grid=Grid(tissue.grid.shape, affine))
        fits[name] = register(turned, device).affine_fit
    best = max(fits, key=fits.__getitem__)
    if fits[best] < fit + CLEAR_GAIN:
        return []
    cause = (
        f"the header has the head {best}: FA correlates with the template's at {fit:.2f} as it is,"
        f" and at {fits[best]:.2f} turned round"
    )
    remedy = "correct the orientation at its source, since left and right may be wrong too"
    return [Finding("head_orientation", Severity.FAIL, cause, remedy)]
