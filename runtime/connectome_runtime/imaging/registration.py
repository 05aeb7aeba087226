"""Registration of a scan's FA to the template: affine, then non-linear."""

from functools import cache

import numpy as np

from connectome_runtime.imaging.alignment import AFFINE, SIMILARITY, Aligner, brightest
from connectome_runtime.imaging.atlas import template
from connectome_runtime.imaging.deformation import Level, deform, joined
from connectome_runtime.imaging.device import CPU, Device
from connectome_runtime.imaging.filters import smooth
from connectome_runtime.imaging.measurement import Tissue, Warp
from connectome_runtime.imaging.sampling import (
    apply,
    differences,
    put_floats,
    resample,
    respaced,
    sample,
)
from connectome_runtime.scan import Grid, other_axes

SPACING_MM = 2.2
OUTLINE = np.float32(0.25)  # added inside the brain, so that its edge counts as well as its tracts
LEVELS = (
    Level(shrink=4, blur=2.0, iterations=14, step=0.2, fluid=2.0),
    Level(shrink=2, blur=1.0, iterations=14, step=0.27, fluid=1.73),
    Level(shrink=1, blur=0.0, iterations=2, step=0.42, fluid=2.0),
)
AFFINE_STAGES = ((SIMILARITY, 3_000, 0.1), (AFFINE, 12_000, 0.02))  # freedoms, samples, tolerance
AFFINE_ITERATIONS = 25
# Degrees of pitch and mm of height to start from: heads nod, and slabs miss the top or the base.
STARTS = ((0, 0), (-25, 0), (25, 0), (0, 22), (0, -18))


def register(tissue: Tissue, device: Device = CPU) -> Warp:
    grid, pyramid = _pyramid(tissue, device)
    affine = _find_affine(pyramid, grid, device)

    placed = Grid(template()[0].shape, np.linalg.solve(affine, template()[0].affine))
    previous = respaced(grid, SPACING_MM * LEVELS[0].shrink)
    fields = np.zeros((6, *previous.shape), np.float32)
    for level, blurred in zip(LEVELS, pyramid, strict=True):
        finer = respaced(grid, SPACING_MM * level.shrink)
        scale = np.float32(previous.spacing[0] / finer.spacing[0])
        fields = resample(fields * scale, previous, finer, device)
        images = [(grid, blurred), (placed, _template(level.blur))]
        fields, previous = deform(images, finer, fields, level, device), finer
    points = joined(fields, affine @ previous.affine, device)
    return _judged(tissue, previous, affine, points, device)


def affine_fit(tissue: Tissue, device: Device = CPU) -> float:
    """`Warp.affine_fit`, without the non-linear stage."""
    grid, pyramid = _pyramid(tissue, device)
    here, fa = _probes(tissue)
    return _fit(fa, apply(_find_affine(pyramid, grid, device), here), device)


def _pyramid(tissue: Tissue, device: Device) -> tuple[Grid, list[np.ndarray]]:
    grid = respaced(tissue.grid, SPACING_MM)
    outlined = smooth(tissue.fa + OUTLINE * tissue.mask, 1.0 / tissue.grid.spacing, device)
    image = resample(outlined, tissue.grid, grid, device)
    return grid, [smooth(image, level.blur, device) if level.blur else image for level in LEVELS]


@cache
def _template(blur: float) -> np.ndarray:
    grid, fa = template()
    return smooth(fa + OUTLINE * (fa > 0.04), np.hypot(0.8 / grid.spacing, blur))


def _find_affine(pyramid: list[np.ndarray], grid: Grid, device: Device) -> np.ndarray:
    """From the scan's mm to the template's. The best of a few starts is refined."""
    found = _starts(_centre(pyramid[0], grid), _template_centre())
    for level, image, stage in zip(LEVELS, pyramid, AFFINE_STAGES, strict=False):
        freedoms, samples, tolerance = stage
        aligner = Aligner(image, grid, np.ones(grid.shape, bool), samples, device)
        moving, same = _template(level.blur), np.zeros(len(found), np.intp)
        found, information = aligner.align(
            put_floats(moving[None], device), template()[0], same, same + brightest(moving), found,
            freedoms, AFFINE_ITERATIONS, tolerance,
        )  # fmt: skip
        found = found[[information.argmax()]]
    return found[0]


def _starts(scan_centre: np.ndarray, template_centre: np.ndarray) -> np.ndarray:
    starts = np.tile(np.eye(4), (len(STARTS), 1, 1))
    for start, (degrees, height) in zip(starts, STARTS, strict=True):
        pitch = np.radians(degrees)
        start[1:3, 1:3] = [[np.cos(pitch), -np.sin(pitch)], [np.sin(pitch), np.cos(pitch)]]
        start[:3, 3] = template_centre - start[:3, :3] @ scan_centre + [0, 0, height]
    return starts


def _centre(image: np.ndarray, grid: Grid) -> np.ndarray:
    profiles = [image.sum(axis=other_axes(axis)) for axis in range(3)]
    return apply(grid.affine, np.array([np.arange(len(p)) @ p / p.sum() for p in profiles]))


@cache
def _template_centre() -> np.ndarray:
    return _centre(_template(LEVELS[0].blur), template()[0])


def _judged(
    tissue: Tissue, grid: Grid, affine: np.ndarray, points: np.ndarray, device: Device
) -> Warp:
    here, fa = _probes(tissue)
    voxels = np.rint(apply(np.linalg.inv(grid.affine), here)).astype(int)
    voxels = np.clip(voxels, 0, np.array(grid.shape)[:, None] - 1)
    a, b, c = differences(points, voxels)
    volumes = np.sum(a * np.cross(b, c, axis=0), axis=0) * np.linalg.det(grid.affine)
    return Warp(
        grid,
        affine,
        points,
        affine_fit=_fit(fa, apply(affine, here), device),
        fit=_fit(fa, sample(points, grid, here, device), device),
        folding=float(np.mean(volumes <= 0)),
    )


def _probes(tissue: Tissue) -> tuple[np.ndarray, np.ndarray]:
    """The mm [3, n] and FA of every seventh voxel of the brain."""
    inside = np.flatnonzero(tissue.mask)[::7]
    voxels = np.array(np.unravel_index(inside, tissue.grid.shape))
    return apply(tissue.grid.affine, voxels), tissue.fa.take(inside)


def _fit(fa: np.ndarray, template_points: np.ndarray, device: Device) -> float:
    there = sample(template()[1], template()[0], template_points, device)
    return float(np.corrcoef(fa, there)[0, 1]) if fa.std() > 0 and there.std() > 0 else 0.0
