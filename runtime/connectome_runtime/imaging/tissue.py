"""From any kind of scan to a masked field of tensors."""

from itertools import islice

import numpy as np

from connectome_runtime.imaging.device import CPU, Device
from connectome_runtime.imaging.filters import dilate, erode
from connectome_runtime.imaging.fit import TensorFit
from connectome_runtime.imaging.mask import brain_mask, filled, largest_part, require_brain
from connectome_runtime.imaging.measurement import Acquisition, Tissue
from connectome_runtime.imaging.motion import MotionEstimator, corrected_directions
from connectome_runtime.imaging.sampling import bounding_box, cropped
from connectome_runtime.imaging.tensor import (
    IDENTITY,
    NOMINAL_MD,
    fractional_anisotropy,
    mean_diffusivity,
    outer,
    with_anisotropy,
)
from connectome_runtime.scan import FaMap, Grid, Scan, Series, TensorMap
from connectome_runtime.timing import Stopwatch

MARGIN_MM = 8.0
BATCH_VOXELS = 4_000_000


def prepare(
    scan: Scan, device: Device = CPU, watch: Stopwatch | None = None
) -> tuple[Tissue, Acquisition | None]:
    watch = watch or Stopwatch()
    if isinstance(scan.content, Series):
        return _from_series(scan, scan.content, device, watch)
    with watch.stage("tensor"):
        return _from_map(scan, scan.content, device), None


def _from_series(
    scan: Scan, series: Series, device: Device, watch: Stopwatch
) -> tuple[Tissue, Acquisition]:
    with watch.stage("mask"):
        reference, weighted = _means(series, scan.grid)
        mask = (
            brain_mask(weighted, reference, scan.grid, device) if scan.mask is None else scan.mask
        )
        box, grid = _crop(mask, scan.grid)
        mask, weighted = mask[box], np.ascontiguousarray(weighted[box])
    with watch.stage("motion"):
        estimate = MotionEstimator(weighted, mask, grid, device)
    # Tracking interpolates up to the mask's edge, so the fit reaches one voxel past it.
    fit = TensorFit(weighted, dilate(mask, 1.8, device=device), grid, device)
    motion = np.empty((len(series.bvals), 4, 4))
    batch = np.empty((max(min(BATCH_VOXELS // mask.size, len(motion)), 2), *grid.shape), np.float32)
    source = iter(series.volumes)
    for first in range(0, len(motion), len(batch)):
        with watch.stage("motion"):
            these, on_host = slice(first, first + len(batch)), batch[: len(motion) - first]
            for slot, volume in zip(on_host, islice(source, len(batch)), strict=True):
                slot[:] = volume[box]
            volumes = device.put(on_host)
            motion[these] = estimate(volumes, on_host, series.weighted[these])
        with watch.stage("tensor"):
            directions = corrected_directions(series.directions[these], motion[these])
            fit.add(volumes, motion[these], series.bvals[these], directions)
    with watch.stage("tensor"):
        tissue = from_tensors(grid, box, mask, fit.tensors(), device)
        return tissue, Acquisition(motion, fit.slice_residuals(), fit.snr(tissue.fa > 0.3))


def _from_map(scan: Scan, content: TensorMap | FaMap, device: Device) -> Tissue:
    mask = scan.mask
    if mask is None:
        support = content.tensors.any(axis=-1) if isinstance(content, TensorMap) else content.fa > 0
        mask = filled(largest_part(np.asarray(support)))
        if isinstance(content, FaMap) and not _has_noisy_rim(content.fa, mask, device):
            mask = dilate(mask, 1, device=device)
    box, grid = _crop(mask, scan.grid)
    if isinstance(content, TensorMap):
        return from_tensors(grid, box, mask[box], content.tensors[box], device)
    mask, fa = mask[box], content.fa[box]
    if content.v1 is not None:
        return from_tensors(grid, box, mask, with_anisotropy(outer(content.v1[box]), fa), device)
    md = np.full(grid.shape, NOMINAL_MD, np.float32)
    return Tissue(grid, box, mask, md[..., None] * IDENTITY, fa * _inner(mask, device), md)


def from_tensors(
    grid: Grid, box: tuple[slice, ...], mask: np.ndarray, tensors: np.ndarray, device: Device = CPU
) -> Tissue:
    fa = fractional_anisotropy(tensors) * _inner(mask, device)
    return Tissue(grid, box, mask, tensors, fa, mean_diffusivity(tensors) * mask)


def _has_noisy_rim(fa: np.ndarray, mask: np.ndarray, device: Device) -> bool:
    """A raw FA map is bright with noise at the brain's edge; many tools strip that layer off."""
    inner = _inner(mask, device)
    rim, beneath = fa[mask & ~inner], fa[inner & ~_inner(inner, device)]
    return not len(beneath) or rim.mean() > 1.2 * beneath.mean()


def _inner(mask: np.ndarray, device: Device) -> np.ndarray:
    return erode(np.pad(mask, 1), 1, device=device)[1:-1, 1:-1, 1:-1]


def _crop(mask: np.ndarray, grid: Grid) -> tuple[tuple[slice, ...], Grid]:
    box = bounding_box(require_brain(mask), MARGIN_MM / grid.spacing)
    return box, cropped(grid, box)


def _means(series: Series, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """The mean reference image and the mean weighted image."""
    sums = np.zeros((2, *grid.shape), np.float32)
    for volume, weighted in zip(series.volumes, series.weighted, strict=True):
        sums[int(weighted)] += volume
    sums /= np.maximum(np.bincount(series.weighted, minlength=2), 1)[:, None, None, None]
    return sums[0], sums[1]
