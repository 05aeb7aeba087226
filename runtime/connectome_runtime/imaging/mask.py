"""Finding the brain."""

import cc3d
import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.imaging.device import CPU, Device
from connectome_runtime.imaging.filters import box, dilate, erode, smooth
from connectome_runtime.imaging.sampling import (
    bounding_box,
    cropped,
    put_floats,
    resample,
    respaced,
)
from connectome_runtime.scan import Grid

NECK_MM = 6.0  # the eyes and scalp hang on by bridges thinner than twice this
COARSE_MM = 4.0
BIAS_SIGMA_MM = 8.0
TISSUE_SHARE = 0.55  # of the brightness of the brain nearby


def brain_mask(
    weighted: np.ndarray, reference: np.ndarray, grid: Grid, device: Device = CPU
) -> np.ndarray:
    """The brain and the fluid around it, from the mean weighted and reference images."""
    bright = (weighted > otsu(weighted)) | (reference > otsu(reference))
    cutoff, coarse = _tissue_cutoff(weighted, bright, grid, device)
    near = bounding_box(require_brain(np.isfinite(cutoff)), 1)
    corners = np.linalg.solve(grid.affine, coarse.affine)[:3] @ np.array(
        [[along.start, along.stop - 1] for along in near] + [[1, 1]]
    )
    part = tuple(
        slice(max(int(low), 0), min(int(high) + 3, length))
        for (low, high), length in zip(corners, grid.shape, strict=True)
    )
    cutoff = np.minimum(cutoff, weighted.max() * 2)
    tissue = weighted[part] > resample(cutoff, coarse, cropped(grid, part), device)
    found = device.get(box(1, device)(put_floats(bright[part] | tissue, device))) > 0.5  # majority
    mask = np.zeros(grid.shape, bool)
    mask[part] = filled(_main_body(found, grid.spacing, device))
    return require_brain(mask)


def require_brain(mask: np.ndarray) -> np.ndarray:
    if not mask.any():
        raise InputError("no brain was found in the image; check that it is a scan of a head")
    return mask


def otsu(image: np.ndarray) -> float:
    """The threshold that best splits an image into dark and bright."""
    values = np.sort(image.ravel()[:: max(image.size // 50_000, 1) | 1]).astype(float)
    below = np.arange(1, len(values))
    between = np.cumsum(values - values.mean())[:-1] ** 2 / (below * below[::-1])
    return float(values[between.argmax()])


def largest_part(mask: np.ndarray) -> np.ndarray:
    parts, count = cc3d.connected_components(mask, connectivity=6, return_N=True)
    return parts == np.bincount(parts[mask]).argmax() if count > 1 else mask


def filled(mask: np.ndarray) -> np.ndarray:
    """A mask without the holes that it encloses within any axial slice."""
    parity = (1 + np.arange(len(mask)) % 2).astype(np.uint8)  # unlike values never join
    gaps, count = cc3d.connected_components(
        ~mask * parity[:, None, None], connectivity=6, return_N=True
    )
    enclosed = np.ones(count + 1, bool)
    enclosed[gaps[:, [0, -1]]] = enclosed[gaps[:, :, [0, -1]]] = False
    return mask | enclosed.take(gaps)


def _main_body(mask: np.ndarray, spacing: np.ndarray, device: Device) -> np.ndarray:
    core = largest_part(erode(mask, NECK_MM, spacing, device))
    return mask & dilate(core, NECK_MM + 3, spacing, device)


def _tissue_cutoff(
    weighted: np.ndarray, bright: np.ndarray, grid: Grid, device: Device
) -> tuple[np.ndarray, Grid]:
    """The brightness above which a voxel is tissue, on a coarse grid; infinite far from the brain.

    One threshold loses the parts that the coil sees dimly, so the brain is grown outwards from
    its bright part, each voxel judged against the tissue near it.
    """
    coarse = respaced(grid, np.maximum(grid.spacing, COARSE_MM))
    image = smooth(resample(weighted, grid, coarse, device), 0.5, device)
    inside = filled(largest_part(resample(bright, grid, coarse, device) > 0.5))
    floor = np.median(image[~require_brain(inside)]) if not inside.all() else 0
    image = image - floor
    tissue = inside & (image > 0.5 * np.median(image[inside]))
    for _ in range(6):
        total, weight = smooth(
            np.stack([image * tissue, tissue]), BIAS_SIGMA_MM / coarse.spacing, device
        )
        cutoff = np.where(weight > 0.05, TISSUE_SHARE * total / np.maximum(weight, 0.05), np.inf)
        tissue = _main_body(image > cutoff, coarse.spacing, device)
    return cutoff + floor, coarse
