"""Non-linear registration: both images flow towards a midpoint, up their local correlation.

This is greedy symmetric normalisation (Avants et al., Medical Image Analysis 12:26, 2008), but
only the two fields that pull images to the midpoint are kept, and one is inverted once at the end.
Fields are displacements in voxels, [6, *shape]: three for the scan, then three for the template.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy import float32, uint64

from connectome_runtime.imaging.device import Array, Device, kernel, lanes, raise_to, routine, rows
from connectome_runtime.imaging.filters import box, gaussian, plane_positions
from connectome_runtime.imaging.sampling import (
    interpolate,
    interpolate_vector,
    put_floats,
    transform,
)
from connectome_runtime.scan import Grid

WINDOW_RADIUS = 2
ELASTIC = float32(0.15)  # how fast the fields even out in an iteration; unstable past 1/6
FLAT = float32(7.6e-12)  # a window whose two variances multiply to less has nothing to match


@dataclass(frozen=True)
class Level:
    shrink: int
    blur: float  # of each image, in its own voxels
    iterations: int
    step: float  # the furthest that an image moves in one iteration, in this level's voxels
    fluid: float  # the width of the Gaussian that spreads the forces, likewise


@routine
def _neighbours(values: Array, n: Any, plane: int, width: int) -> Any:
    """The differences across a voxel of a flat volume along each axis, and its neighbours' sum."""
    below, above = values[n - uint64(plane)], values[n + uint64(plane)]
    behind, ahead = values[n - uint64(width)], values[n + uint64(width)]
    left, right = values[n - uint64(1)], values[n + uint64(1)]
    return (
        above - below,
        ahead - behind,
        right - left,
        below + above + behind + ahead + left + right,
    )


@kernel
def _advance(
    first: int, last: int, fields: Array, flow: Array, peaks: Array, free: Array, width: int,
    step: float, moved: Array,
) -> None:  # fmt: skip
    """Compose the fields with a small flow, to first order. The grid's faces do not move."""
    plane = len(free)
    for row in rows(first, last):
        i, side = 1 + row // 2, row % 2
        peak = float32(1e-30)
        for other in range(peaks.shape[1]):
            peak = max(peak, peaks[side, other])
        gain, start = float32(step / math.sqrt(peak)), uint64(i * plane)
        u, v, w = flow[3 * side], flow[3 * side + 1], flow[3 * side + 2]
        for channel in range(3 * side, 3 * side + 3):
            field, push, result = fields[channel], flow[channel], moved[channel]
            for lane in lanes(plane):
                n = start + uint64(lane)
                a, b, c, around = _neighbours(field, n, plane, width)
                change = gain * (push[n] + float32(0.5) * (a * u[n] + b * v[n] + c * w[n]))
                change += ELASTIC * (around - float32(6) * field[n])
                result[n] = free[uint64(lane)] * (field[n] + change)


@kernel
def _meet(
    first: int, last: int, scan: Array, template: Array, matrices: Array, fields: Array,
    along_j: Array, along_k: Array, pair: Array,
) -> None:  # fmt: skip
    """Pull both images to the midpoint. `pair` gets them and their three products."""
    plane = len(along_j)
    for row in rows(first, last):
        for lane in lanes(plane):
            n = uint64(row * plane) + uint64(lane)
            i, j, k = float32(row), float32(along_j[uint64(lane)]), float32(along_k[uint64(lane)])
            x, y, z = transform(matrices[0], i + fields[0, n], j + fields[1, n], k + fields[2, n])
            a = interpolate(scan, 0, x, y, z)
            x, y, z = transform(matrices[1], i + fields[3, n], j + fields[4, n], k + fields[5, n])
            b = interpolate(template, 0, x, y, z)
            pair[0, n], pair[1, n] = a, b
        for lane in lanes(plane):
            n = uint64(row * plane) + uint64(lane)
            a, b = pair[0, n], pair[1, n]
            pair[2, n], pair[3, n], pair[4, n] = a * a, b * b, a * b


@routine
def _pull(centred: Any, other: Any, variance: Any, other_variance: Any, covariance: Any) -> Any:
    """How the squared local correlation grows with one image's value."""
    if (variance < 0) | (variance * other_variance < FLAT):
        return float32(0)
    return covariance / (variance * other_variance) * (other - covariance / variance * centred)


@kernel
def _forces(
    first: int, last: int, pair: Array, means: Array, free: Array, width: int, forces: Array
) -> None:
    plane = len(free)
    for row in rows(first, last):
        i, side = 1 + row // 2, row % 2
        image, u, v, w = pair[side], forces[3 * side], forces[3 * side + 1], forces[3 * side + 2]
        for lane in lanes(plane):
            n = uint64(i * plane) + uint64(lane)
            own, other = means[side, n], means[1 - side, n]
            pull = free[uint64(lane)] * _pull(
                image[n] - own, pair[1 - side, n] - other, means[2 + side, n] - own * own,
                means[3 - side, n] - other * other, means[4, n] - own * other,
            )  # fmt: skip
            a, b, c, _ = _neighbours(image, n, plane, width)
            u[n], v[n], w[n] = pull * a, pull * b, pull * c


@kernel
def _peaks(first: int, last: int, flow: Array, peaks: Array) -> None:
    """The largest squared flow in each plane of [6, depth, plane]."""
    for i in rows(first, last):
        for side in range(2):
            peak = float32(0)
            for n in lanes(flow.shape[2]):
                u, v, w = flow[3 * side, i, n], flow[3 * side + 1, i, n], flow[3 * side + 2, i, n]
                size = u * u + v * v + w * w
                peak = size if size > peak else peak
            raise_to(peaks, (side, i), peak)


@kernel
def _join(first: int, last: int, fields: Array, matrix: Array, points: Array) -> None:
    """For each voxel of the scan, find its midpoint by fixed-point iteration, and go on from it."""
    for row in rows(first, last):
        i, j = divmod(row, fields.shape[2])
        for k in lanes(fields.shape[3]):
            x, y, z = float32(i), float32(j), float32(k)
            u, v, w = fields[0, i, j, k], fields[1, i, j, k], fields[2, i, j, k]
            u, v, w = interpolate_vector(fields, 0, x - u, y - v, z - w)
            x, y, z = x - u, y - v, z - w
            u, v, w = interpolate_vector(fields, 3, x, y, z)
            x, y, z = transform(matrix, x + u, y + v, z + w)
            points[0, i, j, k], points[1, i, j, k], points[2, i, j, k] = x, y, z


def deform(
    images: list[tuple[Grid, np.ndarray]],
    grid: Grid,
    start: np.ndarray,
    level: Level,
    device: Device,
) -> np.ndarray:
    """Improve the fields `start` on `grid`. Both images' grids are in the scan's millimetres."""
    depth, height, width = grid.shape
    if min(grid.shape) < 3:
        return start
    sources = [put_floats(image[None], device) for _, image in images]
    matrices = put_floats([np.linalg.solve(own.affine, grid.affine) for own, _ in images], device)
    _, *positions = plane_positions(height, width, device)
    free = put_floats(np.pad(np.ones((height - 2, width - 2)), 1).ravel(), device)
    start[:, [0, -1]] = 0
    fields = put_floats(start.reshape(6, -1), device)
    moved, forces = (device.put(np.zeros(fields.shape, np.float32)) for _ in range(2))
    pair, inner_rows = device.empty((5, fields.shape[1])), 2 * (depth - 2)
    window, spread = box(WINDOW_RADIUS, device), gaussian(level.fluid, device)
    for _ in range(level.iterations):
        device.launch(_meet, depth, *sources, matrices, fields, *positions, pair)
        means = window(pair.reshape(5, *grid.shape)).reshape(pair.shape)
        device.launch(_forces, inner_rows, pair, means, free, width, forces)
        del means  # at the finest level, these arrays are the run's peak of memory
        flow = spread(forces.reshape(start.shape)).reshape(fields.shape)
        peaks = device.put(np.zeros((2, depth), np.float32))
        device.launch(_peaks, depth, flow.reshape(6, depth, height * width), peaks)
        device.launch(_advance, inner_rows, fields, flow, peaks, free, width, level.step, moved)
        fields, moved = moved, fields
        del flow
    return device.get(fields).reshape(start.shape)


def joined(fields: np.ndarray, to_template: np.ndarray, device: Device) -> np.ndarray:
    """The template mm [3, *shape] of each voxel, given the affine from voxels to the template."""
    points = device.empty((3, *fields.shape[1:]))
    device.launch(
        _join,
        fields.shape[1] * fields.shape[2],
        put_floats(fields, device),
        put_floats(to_template, device),
        points,
    )
    return device.get(points)
