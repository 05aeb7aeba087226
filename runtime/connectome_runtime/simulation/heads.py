"""New heads from a real one. Warps move the atlas, since moving tensors would blur them."""

from dataclasses import replace

import numpy as np

from connectome_runtime.imaging.measurement import Tissue, Warp
from connectome_runtime.imaging.sampling import resample, respaced
from connectome_runtime.imaging.tensor import rotate
from connectome_runtime.imaging.tissue import from_tensors
from connectome_runtime.scan import Grid

MIRROR = np.diag([-1.0, 1.0, 1.0, 1.0])
BEND_MM = 20.0  # the distance over which a random displacement changes


def mirrored(tissue: Tissue) -> Tissue:
    """Left for right. It needs registering anew, since the atlas is not symmetric."""
    reverse = np.diag([1.0, 1.0, -1.0, 1.0])
    reverse[2, 3] = tissue.grid.shape[2] - 1
    grid = Grid(tissue.grid.shape, MIRROR @ tissue.grid.affine @ reverse)
    mask, tensors, fa, md = (
        np.ascontiguousarray(volume[:, :, ::-1])
        for volume in (tissue.mask, tissue.tensors, tissue.fa, tissue.md)
    )
    return Tissue(grid, tissue.box, mask, rotate(tensors, MIRROR[:3, :3]), fa, md)


def scaled(tissue: Tissue, warp: Warp, factor: float) -> tuple[Tissue, Warp]:
    """A larger or smaller head, in voxels that have grown with it."""
    zoom = np.diag([factor, factor, factor, 1.0])
    grids = [Grid(grid.shape, zoom @ grid.affine) for grid in (tissue.grid, warp.grid)]
    moved = replace(warp, grid=grids[1], affine=warp.affine @ np.linalg.inv(zoom))
    return replace(tissue, grid=grids[0]), moved


def coarsened(tissue: Tissue, spacing: float) -> Tissue:
    """The head in voxels of at least this size, which loses thin tracts as a real scan would."""
    source = tissue.grid
    grid = respaced(source, np.maximum(source.spacing, spacing))
    inside = np.moveaxis(tissue.tensors, -1, 0) * tissue.mask
    stack = np.concatenate([inside, tissue.mask[None]])
    *sums, share = resample(stack, source, grid)
    tensors = np.stack(sums, axis=-1) / np.maximum(share, 1e-3)[..., None]
    return from_tensors(grid, tissue.box, share > 0.5, tensors)


def bent(warp: Warp, size_mm: float, rng: np.random.Generator) -> Warp:
    """The regions moved smoothly over the fibres, by about `size_mm` along each axis."""
    coarse = respaced(warp.grid, BEND_MM)
    shifts = resample(rng.standard_normal((3, *coarse.shape), np.float32), coarse, warp.grid)
    return replace(warp, points=warp.points + shifts * np.float32(size_mm / shifts.std()))
