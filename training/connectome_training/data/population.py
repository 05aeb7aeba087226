"""The population's fibre directions in template space."""

from collections.abc import Iterable
from functools import cache

import numpy as np

from connectome_runtime.imaging.atlas import template
from connectome_runtime.imaging.measure import Population
from connectome_runtime.imaging.measurement import Tissue, Warp
from connectome_runtime.imaging.motion import rotation_of
from connectome_runtime.imaging.regions import to_scan
from connectome_runtime.imaging.sampling import (
    bounding_box,
    cropped,
    respaced,
    sample,
    voxel_points,
)
from connectome_runtime.imaging.tensor import rotate, with_anisotropy
from connectome_runtime.scan import Grid

FIELD_MM = 3.0


@cache
def template_grid(spacing: float = FIELD_MM) -> Grid:
    grid, fa = template()
    return respaced(cropped(grid, bounding_box(fa > 0.1, 0)), spacing)


def field_of(tissue: Tissue, warp: Warp) -> np.ndarray:
    """A head's tensors on the template grid, all of one MD so that fluid does not weigh most."""
    tensors = np.moveaxis(with_anisotropy(tissue.tensors, tissue.fa), -1, 0)
    moved = sample(tensors, tissue.grid, to_scan(warp, voxel_points(template_grid())))
    return rotate(np.moveaxis(moved, 0, -1), rotation_of(warp.affine[:3, :3]))


def average(fields: Iterable[np.ndarray]) -> Population:
    return template_grid(), np.array(list(fields), np.float32).mean(axis=0)
