"""Simulated damage. A lesion gives the share of anisotropy lost at template mm [3, ...]."""

from collections.abc import Callable

import numpy as np

from connectome_runtime.imaging.measurement import Tissue, Warp
from connectome_runtime.imaging.sampling import resample
from connectome_runtime.imaging.tensor import IDENTITY, mean_diffusivity
from connectome_runtime.imaging.tissue import from_tensors
from connectome_runtime.scan import Grid

Lesion = Callable[[np.ndarray], np.ndarray]


def callosum(back: float = -55.0, front: float = 45.0) -> Lesion:
    """The corpus callosum cut at the midline between two coronal planes; by default all of it."""

    def lost(points: np.ndarray) -> np.ndarray:
        x, y, z = points
        return (np.abs(x) < 7) & (y > back) & (y < front) & (z > -6) & (z < 45)

    return lost


def ball(centre: np.ndarray, radius: float, severity: float = 1.0) -> Lesion:
    """A focal lesion, such as an infarct."""

    def lost(points: np.ndarray) -> np.ndarray:
        return severity * (np.linalg.norm(np.moveaxis(points, 0, -1) - centre, axis=-1) < radius)

    return lost


def temporal_thinning(severity: float) -> Lesion:
    """A simulated disease: the white matter of both temporal lobes loses some anisotropy."""

    def lost(points: np.ndarray) -> np.ndarray:
        x, y, z = points
        return severity * np.exp(-((np.abs(x) - 38) ** 2 + (y + 20) ** 2 / 2 + (z + 10) ** 2) / 800)

    return lost


def leucotomy(plane: float = 22.0) -> Lesion:
    """A coronal cut through both frontal lobes. It is kept out of training, to test models."""
    return lambda points: np.abs(points[1] - plane) < 5


def loss_on(grid: Grid, warp: Warp, lesion: Lesion) -> np.ndarray:
    """The share of anisotropy lost in each voxel of a scan."""
    return lesion(resample(warp.points, warp.grid, grid)).astype(np.float32)


def damaged(tissue: Tissue, warp: Warp, lesion: Lesion) -> Tissue:
    round_ = mean_diffusivity(tissue.tensors)[..., None] * IDENTITY
    lost = loss_on(tissue.grid, warp, lesion)[..., None]
    tensors = tissue.tensors + lost * (round_ - tissue.tensors)
    return from_tensors(tissue.grid, tissue.box, tissue.mask, tensors)
