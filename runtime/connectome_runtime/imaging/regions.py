"""Bringing an atlas onto the scan."""

from typing import Any

import numpy as np

from connectome_runtime.imaging.atlas import Atlas, region_means
from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, routine, rows
from connectome_runtime.imaging.measurement import Regions, Tissue, Warp
from connectome_runtime.imaging.sampling import (
    Triple,
    apply,
    interpolate_vector,
    nearest,
    put_floats,
    sample,
    transform,
)
from connectome_runtime.scan import Grid


@routine
def atlas_voxel(points: Array, matrices: Array, i: Any, j: Any, k: Any) -> Triple:
    """Where a voxel of the tissue lies in the atlas. The arrays are those of `route`."""
    a, b, c = transform(matrices[0], i, j, k)
    x, y, z = interpolate_vector(points, 0, a, b, c)
    return transform(matrices[1], x, y, z)


def route(grid: Grid, warp: Warp, atlas: Atlas, device: Device) -> tuple[Array, Array]:
    to_warp = np.linalg.solve(warp.grid.affine, grid.affine)
    matrices = np.array([to_warp, np.linalg.inv(atlas.grid.affine)])
    return put_floats(warp.points, device), put_floats(matrices, device)


@kernel
def _label(
    first: int, last: int, points: Array, matrices: Array, atlas: Array, labels: Array
) -> None:
    for row in rows(first, last):
        i, j = divmod(row, labels.shape[1])
        for k in lanes(labels.shape[2]):
            a, b, c = atlas_voxel(points, matrices, i, j, k)
            labels[i, j, k] = nearest(atlas, a, b, c)


def parcellate(
    tissue: Tissue, warp: Warp, atlas: Atlas, field_of_view: Grid, device: Device = CPU
) -> Regions:
    grid, count = tissue.grid, len(atlas.names)
    found = device.empty(grid.shape, np.int16)
    device.launch(
        _label, grid.shape[0] * grid.shape[1], *route(grid, warp, atlas, device),
        device.put(atlas.lookup), found,
    )  # fmt: skip
    labels = device.get(found)
    inside = np.flatnonzero(tissue.mask & (labels > 0))
    regions = labels.take(inside).astype(np.intp) - 1
    return Regions(
        labels=labels,
        coverage=_coverage(warp, atlas, field_of_view, device),
        volume=np.bincount(regions, minlength=count) * grid.voxel_volume,
        fa=region_means(regions, tissue.fa.take(inside), count),
        md=region_means(regions, tissue.md.take(inside), count),
    )


def to_scan(warp: Warp, template_points: np.ndarray, device: Device = CPU) -> np.ndarray:
    """The scan's mm of template points [3, ...]: the warp inverted by fixed-point iteration."""
    back = np.linalg.inv(warp.affine)
    start = found = apply(back, template_points)
    last = np.reshape(warp.grid.shape, (3,) + (1,) * (start.ndim - 1)).astype(np.float32) - 1
    for _ in range(4):
        voxels = np.clip(apply(np.linalg.inv(warp.grid.affine), found), 0, last)
        within = apply(warp.grid.affine, voxels)
        found = start + within - apply(back, sample(warp.points, warp.grid, within, device))
    return found


def _coverage(warp: Warp, atlas: Atlas, field_of_view: Grid, device: Device) -> np.ndarray:
    points, regions = atlas.probes
    voxels = apply(np.linalg.inv(field_of_view.affine), to_scan(warp, points, device))
    seen = (voxels >= -0.5) & (voxels < np.array(field_of_view.shape)[:, None] - 0.5)
    return np.nan_to_num(region_means(regions, seen.all(axis=0), len(atlas.names)))
