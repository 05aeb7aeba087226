"""A simulated scan made from the package's own assets."""

from pathlib import Path

import numpy as np

from connectome_runtime.imaging.atlas import template
from connectome_runtime.imaging.mask import filled, largest_part
from connectome_runtime.imaging.sampling import apply, respaced, sample, voxel_points
from connectome_runtime.imaging.tensor import NOMINAL_MD, rotate, with_anisotropy
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.diffuser import population
from connectome_runtime.io.layout import Layout
from connectome_runtime.io.nifti import write_volume
from connectome_runtime.scan import Grid, Scan, Series
from connectome_runtime.simulation.scanner import Protocol, acquire

BRAIN_FA = 0.04  # the template is above this inside the brain
RIPPLE_MM = 2.0


def demo_scan(spacing: float = 3.0, directions: int = 12, seed: int = 0) -> Scan:
    """A series of the simulated head number `seed`, with a little noise and motion."""
    rng = np.random.default_rng(seed)
    protocol = Protocol(directions, noise=0.03, motion=0.2)
    return acquire(*demo_head(spacing, rng), protocol, rng)


def demo_head(spacing: float, rng: np.random.Generator) -> tuple[Grid, np.ndarray, np.ndarray]:
    """A grid, tensors and a mask: the template's FA and the population's directions, deformed."""
    source, template_fa = template()
    grid = respaced(source, spacing)
    pitch = np.radians(rng.uniform(-8, 8))
    turn = np.eye(4)
    turn[1:3, 1:3] = [[np.cos(pitch), -np.sin(pitch)], [np.sin(pitch), np.cos(pitch)]]
    points = apply(turn @ np.diag([*rng.uniform(1.04, 1.1, 3), 1]), voxel_points(grid))
    phases = rng.uniform(0, 2 * np.pi, (3, 1, 1, 1)).astype(np.float32)
    points += RIPPLE_MM * np.sin(np.roll(points, 1, axis=0) / 18 + phases)

    fa = sample(template_fa, source, points)
    mask = filled(largest_part(fa > BRAIN_FA))
    field_grid, field = population(Bundle.load())
    shapes = sample(np.moveaxis(field, -1, 0), field_grid, points[:, mask]).T
    md = NOMINAL_MD * (1 + 1.5 * np.clip(1 - fa[mask] / 0.12, 0, 1))  # fluid has the lowest FA
    tensors = np.zeros((*grid.shape, 6), np.float32)
    tensors[mask] = with_anisotropy(rotate(shapes, turn[:3, :3].T), np.minimum(fa[mask], 0.9), md)
    return grid, tensors, mask


def write_series(scan: Scan, folder: Path) -> Path:
    """Save a raw series as dwi.nii.gz, dwi.bval and dwi.bvec, and return the first."""
    series, layout = scan.content, Layout.of(scan.grid)
    if not isinstance(series, Series):
        raise TypeError("only a raw series has a gradient table to write")
    volumes = np.stack([np.rint(volume).astype(np.int16) for volume in series.volumes], axis=-1)
    write_volume(folder / "dwi.nii.gz", volumes, layout)
    np.savetxt(folder / "dwi.bval", series.bvals[None], "%g")
    np.savetxt(folder / "dwi.bvec", (series.directions @ layout.fsl_frame).T, "%.6f")
    return folder / "dwi.nii.gz"
