"""Whether a scan's directions agree with its anatomy.

A fibre leads to more fibres of the same direction. Flipping or swapping the axes of a gradient
table breaks that, while leaving FA untouched, so all 24 such changes are tried on the fitted
tensors (after Schilling et al., Magn Reson Imaging 58:82, 2019).
"""

from dataclasses import dataclass, replace
from itertools import permutations
from typing import TypeVar

import numpy as np

from connectome_runtime.imaging.measurement import Tissue
from connectome_runtime.imaging.tensor import (
    design_matrix,
    mean_diffusivity,
    principal_direction,
    rotate,
)
from connectome_runtime.scan import FaMap, Scan, Series, TensorMap

AnyScan = TypeVar("AnyScan", bound=Scan)

SAMPLES = 2000
STEP_MM = 8.0
WHITE_MATTER_QUANTILE = 0.85  # of FA in the brain
NOISE_FLOOR = 0.02  # keeps one chance score from seeming to lead another
CLEAR_GAIN = 4.0  # standard errors by which a change must beat the directions as written

# A direction equals its opposite, so no change needs to flip two axes. The first changes nothing.
CHANGES = np.array(
    [
        np.diag(signs) @ np.eye(3)[list(order)]
        for order in permutations(range(3))
        for signs in ((1, 1, 1), (-1, 1, 1), (1, -1, 1), (1, 1, -1))
    ]
)


@dataclass(frozen=True, eq=False)
class Orientation:
    coherence: float  # the best change's lead over the next, as a share of its score
    correction: np.ndarray | None  # [3, 3], for the directions as written, if they need one


def check_orientation(tissue: Tissue, frame: np.ndarray) -> Orientation:
    """`frame` takes the directions as they were written to RAS+."""
    candidates = np.flatnonzero((tissue.fa > 0) & (tissue.fa < 0.95))
    if len(candidates) < SAMPLES:
        return Orientation(0.0, None)
    fa = tissue.fa.take(candidates)
    candidates = candidates[fa >= np.quantile(fa[::7], WHITE_MATTER_QUANTILE)]
    voxels = candidates[:: max(len(candidates) // SAMPLES, 1)]
    scores = _continuity(tissue, voxels, frame @ CHANGES @ frame.T)
    means = scores.mean(axis=1)
    gain = scores[means.argmax()] - scores[0]
    is_clear = gain.mean() > CLEAR_GAIN * gain.std() / np.sqrt(len(gain))
    second, best = np.sort(means)[-2:]
    lead = float((best - second) / (abs(best) + NOISE_FLOOR))
    return Orientation(lead, CHANGES[means.argmax()] if is_clear else None)


def describe(correction: np.ndarray) -> str:
    """A change of axes in words, such as 'x, y, z with x, -y, z'."""
    axes = ("-" * int(row.sum() < 0) + "xyz"[np.abs(row).argmax()] for row in correction)
    return f"(x, y, z) with ({', '.join(axes)})"


def corrected(scan: AnyScan, frame: np.ndarray, correction: np.ndarray) -> AnyScan:
    """The scan as it would have been read had its directions been written with this correction."""
    turn, content = frame @ correction @ frame.T, scan.content
    if isinstance(content, Series):
        content = replace(content, directions=content.directions @ turn.T)
    elif isinstance(content, TensorMap):
        content = TensorMap(rotate(content.tensors, turn))
    elif content.v1 is not None:
        content = FaMap(content.fa, content.v1 @ turn.T.astype(np.float32))
    return replace(scan, content=content)


def _continuity(tissue: Tissue, voxels: np.ndarray, turns: np.ndarray) -> np.ndarray:
    """[turns, voxels]: how anisotropic along each voxel's fibre the tissue is, a step each way."""
    tensors, shape = tissue.tensors.reshape(-1, 6), tissue.grid.shape
    fibres = principal_direction(tensors[voxels])
    along = design_matrix(np.ones(len(voxels)), fibres).astype(np.float32)
    steps = STEP_MM * (np.linalg.inv(tissue.grid.affine[:3, :3]) @ turns @ fibres.T)
    there = np.rint(np.array(np.unravel_index(voxels, shape)) + np.stack([steps, -steps]))
    reached = np.ravel_multi_index(tuple(np.moveaxis(there, 2, 0).astype(int)), shape, mode="clip")
    found = tensors.take(reached, axis=0)
    excess = np.einsum("stnk,nk->stn", found, along) - mean_diffusivity(found)
    size = np.sqrt(np.einsum("stnk,stnk->stn", found, found) + 1e-30)
    return np.mean(excess / size * (tissue.fa.take(reached) > 0), axis=0)
