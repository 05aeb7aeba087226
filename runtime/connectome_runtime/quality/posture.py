"""Whether a poor fit to the template comes from how the head lies in the image.

An unusual or noisy brain also fits poorly, so a poor fit fails here only if it has such a cause.
"""

from dataclasses import replace
from itertools import permutations, product

import numpy as np

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.imaging.device import Device
from connectome_runtime.imaging.measurement import Measurement, Tissue
from connectome_runtime.imaging.registration import affine_fit
from connectome_runtime.scan import Grid, other_axes

SURE_FIT = 0.53  # no turned head has fitted this well, so above it none is tried
POOR_FIT = 0.46  # nor has a head on its side, or a slab that was registered to the wrong place
CLEAR_GAIN = 0.08
DEEP_CUT = 0.6  # the brain's area at an edge of the field of view, as a share of its largest

# Turns that bring a head back, up to a swap of left and right, which the images cannot show.
TURNS = [
    np.diag([1, *signs]) @ np.eye(3)[list(order)]
    for order in permutations(range(3))
    for signs in product((1, -1), repeat=2)
][1:]
FLIPS = TURNS[:3]  # upside down, back to front, and both


def check_posture(measurement: Measurement, device: Device) -> list[Finding]:
    tissue, fit = measurement.tissue, measurement.warp.affine_fit
    if fit >= SURE_FIT:
        return []
    for turn in TURNS if fit < POOR_FIT else FLIPS:
        if (turned := affine_fit(_turned(tissue, turn), device)) > max(fit + CLEAR_GAIN, POOR_FIT):
            cause = (
                "the header has the head upside down, back to front or on its side: FA correlates"
                f" with the template's at {fit:.2f} as it is, and at {turned:.2f} when turned"
            )
            remedy = "correct the orientation at its source, since left and right may be wrong too"
            return [Finding("head_orientation", Severity.FAIL, cause, remedy)]
    if fit < POOR_FIT and _is_cut_deeply(tissue.mask):
        cause = (
            "the field of view holds too little of the brain to place the regions: FA correlates"
            f" with the template's at only {fit:.2f}"
        )
        return [Finding("field_of_view", Severity.FAIL, cause, "scan the whole brain")]
    return []


def _turned(tissue: Tissue, turn: np.ndarray) -> Tissue:
    affine = np.vstack([turn @ tissue.grid.affine[:3], [0, 0, 0, 1]])
    return replace(tissue, grid=Grid(tissue.grid.shape, affine))


def _is_cut_deeply(mask: np.ndarray) -> bool:
    areas = (mask.sum(axis=other_axes(axis)) for axis in range(3))
    return any(max(area[0], area[-1]) > DEEP_CUT * area.max() for area in areas)
