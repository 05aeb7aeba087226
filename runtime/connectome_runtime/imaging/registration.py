"""Registration of a scan's FA to the template: affine, then non-linear."""

from functools import cache

import numpy as np

from connectome_runtime.imaging.alignment import AFFINE, SIMILARITY, Aligner, brightest
from connectome_runtime.imaging.atlas import template
from connectome_runtime.imaging.deformation import deform, joined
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
from connectome_runtime.scan import Grid

SPACING_MM = 2.2
OUTLINE = np.float32(0.25)  # added inside the brain, so that its edge counts as well as its tracts
LEVELS = ((4, 40, 0.2), (2, 25, 0.2), (1, 8, 0.2))  # shrink factor, iterations, step
BLUR = {4: 2.0, 2: 1.0, 1: 0.0}  # voxels, by shrink factor
START_PITCHES = (0, -25, 25)  # degrees: heads nod far more than they turn or roll


def register(tissue: Tissue, device: Device = CPU) -> Warp:
    grid = respaced(tissue.grid, SPACING_MM)
    outlined = smooth(tissue.fa + OUTLINE * tissue.mask, 1.0 / tissue.grid.spacing, device)
    image = resample(outlined, tissue.grid, grid, device)
    pyramid = {shrink: smooth(image, BLUR[shrink], device) for shrink in (4, 2)} | {1: image}
    affine = _find_affine(pyramid, grid, device)

    placed = Grid(template()[0].shape, np.linalg.solve(affine, template()[0].affine))
    previous = respaced(grid, SPACING_MM * LEVELS[0][0])
    fields = np.zeros((6, *previous.shape), np.float32)
    for shrink, iterations, step in LEVELS:
        level = respaced(grid, SPACING_MM * shrink)
        fields = resample(
            fields * (previous.spacing[0] / level.spacing[0]), previous, level, device
        )
        images = [(grid, pyramid[shrink]), (placed, _template(shrink))]
        fields, previous = deform(images, level, fields, iterations, device, step), level
    points = joined(fields, affine @ previous.affine, device)
    return _judged(tissue, previous, affine, points, device)


@cache
def _template(shrink: int) -> np.ndarray:
    grid, fa = template()
    sigma = np.hypot(0.8 / grid.spacing, BLUR[shrink])
    return smooth(fa + OUTLINE * (fa > 0.04), sigma)


def _find_affine(pyramid: dict[int, np.ndarray], grid: Grid, device: Device) -> np.ndarray:
    """From the scan's mm to the template's. The best of a few starts is refined."""
    found = _starts(_centre(pyramid[4], grid), _template_centre())
    for shrink, samples, freedoms, iterations in (
        (4, 4_000, SIMILARITY, 25),
        (2, 15_000, AFFINE, 20),
        (1, 30_000, AFFINE, 10),
    ):
        aligner = Aligner(pyramid[shrink], grid, np.ones(grid.shape, bool), samples, device)
        moving, same = _template(shrink), np.zeros(len(found), np.intp)
        found, information = aligner.align(
            put_floats(moving[None], device), template()[0], same, same + brightest(moving), found,
            freedoms, iterations,
        )  # fmt: skip
        found = found[[information.argmax()]]
    return found[0]


def _starts(scan_centre: np.ndarray, template_centre: np.ndarray) -> np.ndarray:
    starts = np.tile(np.eye(4), (len(START_PITCHES), 1, 1))
    for start, pitch in zip(starts, np.radians(START_PITCHES), strict=True):
        start[1:3, 1:3] = [[np.cos(pitch), -np.sin(pitch)], [np.sin(pitch), np.cos(pitch)]]
        start[:3, 3] = template_centre - start[:3, :3] @ scan_centre
    return starts


def _centre(image: np.ndarray, grid: Grid) -> np.ndarray:
    profiles = [image.sum(axis=tuple({0, 1, 2} - {axis})) for axis in range(3)]
    return apply(grid.affine, np.array([np.arange(len(p)) @ p / p.sum() for p in profiles]))


@cache
def _template_centre() -> np.ndarray:
    return _centre(_template(4), template()[0])


def jacobians(points: np.ndarray, grid: Grid, voxels: np.ndarray) -> np.ndarray:
    """The derivative [n, 3, 3] of a map's `points`, by the scan's mm, at `voxels` [3, n]."""
    return differences(points, voxels).transpose(2, 1, 0) @ np.linalg.inv(grid.affine[:3, :3])


def _judged(
    tissue: Tissue, grid: Grid, affine: np.ndarray, points: np.ndarray, device: Device
) -> Warp:
    """The warp with its measures of fit, taken on every second voxel of the brain."""
    inside = np.array(np.nonzero(tissue.mask[::2, ::2, ::2])) * 2
    here, fa = apply(tissue.grid.affine, inside), tissue.fa[*inside]
    fits = [
        _correlation(fa, sample(template()[1], template()[0], there, device))
        for there in (apply(affine, here), sample(points, grid, here, device))
    ]
    voxels = np.rint(apply(np.linalg.inv(grid.affine), here)).astype(int)
    voxels = np.clip(voxels, 0, np.array(grid.shape)[:, None] - 1)
    folded = np.linalg.det(jacobians(points, grid, voxels)) <= 0
    return Warp(grid, affine, points, fits[0], fits[1], float(folded.sum() / max(len(folded), 1)))


def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    return float(np.corrcoef(a, b)[0, 1]) if len(a) and a.std() > 0 and b.std() > 0 else 0.0
