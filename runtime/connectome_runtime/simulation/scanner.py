"""A simulated scanner, and poorer copies of real series."""

from dataclasses import dataclass, replace

import numpy as np

from connectome_runtime.imaging.filters import smooth
from connectome_runtime.imaging.sampling import cropped, resample, respaced
from connectome_runtime.imaging.tensor import NOMINAL_MD, design_matrix, mean_diffusivity
from connectome_runtime.scan import Grid, Scan, Series

TISSUE_SIGNAL = 1000.0
WATER_MD = 3e-3  # mm2/s


@dataclass(frozen=True)
class Protocol:
    directions: int = 30
    bval: float = 1000.0
    noise: float = 0.03  # its deviation, as a share of tissue's weighted signal
    slice_mm: float = 0.0  # slices are made this thick, if they are thinner
    motion: float = 0.0  # the deviation of each volume's shift in mm, and of its turn in degrees
    cut_mm: float = 0.0  # left out at the top of the field of view, or if negative at the bottom


def acquire(
    grid: Grid, tensors: np.ndarray, mask: np.ndarray, protocol: Protocol, rng: np.random.Generator
) -> Scan:
    """One reference and the weighted volumes of a head with these tensors [*shape, 6]."""
    directions = np.vstack([np.zeros(3), even_directions(protocol.directions, rng)])
    bvals = np.append(0.0, np.full(protocol.directions, protocol.bval))
    inside = tensors[mask]
    water = np.clip((mean_diffusivity(inside) - NOMINAL_MD) / (WATER_MD - NOMINAL_MD), 0, 1)
    reference = TISSUE_SIGNAL * (1 + 1.5 * water)
    sigma = protocol.noise * TISSUE_SIGNAL * np.exp(-protocol.bval * NOMINAL_MD)
    slices, volumes = _slices(grid, protocol), []
    for bval, direction in zip(bvals, directions, strict=True):
        moved = _rigid(grid, protocol.motion, rng)
        # A head that has turned meets the gradient from another side.
        weighting = design_matrix(bval[None], direction[None] @ moved[:3, :3])[0]
        volume = np.zeros(grid.shape, np.float32)
        volume[mask] = reference * np.exp(-np.maximum(inside @ weighting.astype(np.float32), 0))
        if (ratio := slices.spacing[0] / grid.spacing[0]) > 1.01:
            volume = smooth(volume, np.array([np.sqrt((ratio**2 - 1) / 12), 0, 0]))
        volume = resample(volume, Grid(grid.shape, moved @ grid.affine), slices)
        volumes.append(with_noise(volume, sigma, rng))
    return Scan(slices, Series(volumes, bvals, directions))


def hurried(scan: Scan, series: Series, protocol: Protocol, rng: np.random.Generator) -> Scan:
    """A real series with one reference, the protocol's number of directions and its noise added."""
    weighted = np.flatnonzero(series.weighted)
    chosen = _best_conditioned(series.directions[weighted], protocol.directions, rng)
    kept = np.sort([np.argmin(series.weighted), *weighted[chosen]])
    volumes = [volume for index, volume in enumerate(series.volumes) if index in kept]
    signal = np.mean([v for v, index in zip(volumes, kept, strict=True) if index in weighted], 0)
    sigma = protocol.noise * np.median(signal[signal > signal.mean()])
    noisy = [with_noise(volume, sigma, rng) for volume in volumes]
    return replace(scan, content=Series(noisy, series.bvals[kept], series.directions[kept]))


def with_noise(volume: np.ndarray, sigma: float, rng: np.random.Generator) -> np.ndarray:
    """The magnitude after complex Gaussian noise, which is Rician."""
    real, imaginary = np.float32(sigma) * rng.standard_normal((2, *volume.shape), np.float32)
    return np.sqrt((volume + real) ** 2 + imaginary**2)


def even_directions(count: int, rng: np.random.Generator) -> np.ndarray:
    """Unit vectors [count, 3] that repel each other and each other's opposites."""
    points = rng.standard_normal((count, 3))
    for _ in range(60):
        points /= np.linalg.norm(points, axis=1, keepdims=True)
        apart = points[:, None] - np.vstack([points, -points])
        push = (apart / (np.linalg.norm(apart, axis=2, keepdims=True) + 0.05) ** 3).sum(axis=1)
        points += push / count**1.5
    return points / np.linalg.norm(points, axis=1, keepdims=True)


def _best_conditioned(directions: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    trials = np.argsort(rng.random((300, len(directions))), axis=1)[:, :count]
    design = design_matrix(np.ones(len(directions)), directions)
    return trials[np.argmin(np.linalg.cond(design[trials]))]


def _slices(grid: Grid, protocol: Protocol) -> Grid:
    grid = respaced(grid, np.maximum(grid.spacing, [protocol.slice_mm, 0, 0]))
    cut, (depth, height, width) = round(protocol.cut_mm / grid.spacing[0]), grid.shape
    kept = slice(max(-cut, 0), depth - max(cut, 0))
    return cropped(grid, (kept, slice(0, height), slice(0, width)))


def _rigid(grid: Grid, size: float, rng: np.random.Generator) -> np.ndarray:
    """A small random turn about the middle of the grid, and a shift."""
    cross = np.cross(np.eye(3), np.radians(rng.normal(0, size, 3)) / 2)
    middle = grid.affine[:3] @ [*np.divide(grid.shape, 2), 1]
    matrix = np.eye(4)
    matrix[:3, :3] = np.linalg.solve(np.eye(3) - cross, np.eye(3) + cross)
    matrix[:3, 3] = middle - matrix[:3, :3] @ middle + rng.normal(0, size, 3)
    return matrix
