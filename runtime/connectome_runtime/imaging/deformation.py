"""Non-linear registration: both images flow towards a midpoint, up their local correlation.

This is greedy symmetric normalisation (Avants et al., Medical Image Analysis 12:26, 2008), but
only the two fields that pull images to the midpoint are kept, and one is inverted once at the end.
Fields are displacements in voxels, [6, *shape]: three for the scan, then three for the template.
"""

import math
from typing import Any

import numpy as np
from numpy import float32

from connectome_runtime.imaging.device import Array, Device, kernel, lanes, raise_to, routine, rows
from connectome_runtime.imaging.filters import box, gaussian
from connectome_runtime.imaging.sampling import (
    interpolate,
    interpolate_vector,
    put_floats,
    transform,
)
from connectome_runtime.scan import Grid

WINDOW_RADIUS = 2
FLOW_SIGMA = 1.73  # voxels
STEP = 0.2  # voxels that each image may move in one iteration
FLAT = float32(1e-7)  # a window with less variance than this has nothing to match


@kernel
def _advance(
    first: int, last: int, side: int, image: Array, matrix: Array, flow: Array, peaks: Array,
    step: float, fields: Array, moved: Array, pair: Array,
) -> None:  # fmt: skip
    """Compose one side's field with its flow, and pull its image to the midpoint."""
    _, depth, height, width = fields.shape
    peak = float32(1e-30)
    for plane in range(depth):
        peak = max(peak, peaks[side, plane])
    gain, x = float32(step / math.sqrt(peak)), 3 * side
    for i in rows(first, last):
        for j in range(height):
            free = gain if 0 < i < depth - 1 and 0 < j < height - 1 else float32(0)
            for k in lanes(width):
                scale = free if 0 < k < width - 1 else float32(0)
                u, v = scale * flow[x, i, j, k], scale * flow[x + 1, i, j, k]
                w = scale * flow[x + 2, i, j, k]
                a, b, c = interpolate_vector(
                    fields, x, float32(i) + u, float32(j) + v, float32(k) + w
                )
                moved[x, i, j, k], moved[x + 1, i, j, k], moved[x + 2, i, j, k] = (
                    a + u,
                    b + v,
                    c + w,
                )
            for k in lanes(width):
                a, b, c = transform(
                    matrix, float32(i) + moved[x, i, j, k], float32(j) + moved[x + 1, i, j, k],
                    float32(k) + moved[x + 2, i, j, k],
                )  # fmt: skip
                pair[side, i, j, k] = interpolate(image, 0, a, b, c)


@kernel
def _products(first: int, last: int, pair: Array) -> None:
    """`pair` is [5, depth, plane]: two images, then room for their three products."""
    for i in rows(first, last):
        for n in lanes(pair.shape[2]):
            a, b = pair[0, i, n], pair[1, i, n]
            pair[2, i, n], pair[3, i, n], pair[4, i, n] = a * a, b * b, a * b


@routine
def _pull(centred: Any, other: Any, variance: Any, other_variance: Any, covariance: Any) -> Any:
    """How the squared local correlation grows with one image's value."""
    if min(variance, other_variance) < FLAT:
        return float32(0)
    return covariance / (variance * other_variance) * (other - covariance / variance * centred)


@kernel
def _forces(first: int, last: int, pair: Array, means: Array, forces: Array) -> None:
    _, depth, height, width = pair.shape
    for i in rows(first, last):
        below, above = max(i - 1, 0), min(i + 1, depth - 1)
        for j in range(height):
            behind, ahead = max(j - 1, 0), min(j + 1, height - 1)
            for side in range(2):
                for k in lanes(width):
                    own, other = means[side, i, j, k], means[1 - side, i, j, k]
                    pull = _pull(
                        pair[side, i, j, k] - own, pair[1 - side, i, j, k] - other,
                        means[2 + side, i, j, k] - own * own,
                        means[3 - side, i, j, k] - other * other, means[4, i, j, k] - own * other,
                    )  # fmt: skip
                    left, right = max(k - 1, 0), min(k + 1, width - 1)
                    x = 3 * side
                    forces[x, i, j, k] = pull * (pair[side, above, j, k] - pair[side, below, j, k])
                    forces[x + 1, i, j, k] = pull * (
                        pair[side, i, ahead, k] - pair[side, i, behind, k]
                    )
                    forces[x + 2, i, j, k] = pull * (
                        pair[side, i, j, right] - pair[side, i, j, left]
                    )


@kernel
def _peaks(first: int, last: int, flow: Array, peaks: Array) -> None:
    """The largest squared flow in each plane of [6, depth, plane]."""
    for i in rows(first, last):
        for side in range(2):
            peak = float32(0)
            for n in lanes(flow.shape[2]):
                u, v, w = flow[3 * side, i, n], flow[3 * side + 1, i, n], flow[3 * side + 2, i, n]
                peak = max(peak, u * u + v * v + w * w)
            raise_to(peaks, (side, i), peak)


@kernel
def _join(first: int, last: int, fields: Array, matrix: Array, points: Array) -> None:
    """For each voxel of the scan, find its midpoint by fixed-point iteration, and go on from it."""
    for i in rows(first, last):
        for j in range(fields.shape[2]):
            for k in lanes(fields.shape[3]):
                for axis in range(3):
                    points[axis, i, j, k] = fields[axis, i, j, k]
            for _ in range(4):
                for k in lanes(fields.shape[3]):
                    points[0, i, j, k], points[1, i, j, k], points[2, i, j, k] = interpolate_vector(
                        fields, 0, float32(i) - points[0, i, j, k], float32(j) - points[1, i, j, k],
                        float32(k) - points[2, i, j, k],
                    )  # fmt: skip
            for k in lanes(fields.shape[3]):
                a, b = float32(i) - points[0, i, j, k], float32(j) - points[1, i, j, k]
                c = float32(k) - points[2, i, j, k]
                u, v, w = interpolate_vector(fields, 3, a, b, c)
                points[0, i, j, k], points[1, i, j, k], points[2, i, j, k] = transform(
                    matrix, a + u, b + v, c + w
                )


def deform(
    images: list[tuple[Grid, np.ndarray]], grid: Grid, start: np.ndarray, iterations: int,
    device: Device, step: float = STEP,
) -> np.ndarray:  # fmt: skip
    """Improve the fields `start` on `grid`. Both images' grids are in the scan's millimetres."""
    depth = grid.shape[0]
    sources = [
        (
            put_floats(image[None], device),
            put_floats(np.linalg.solve(own.affine, grid.affine), device),
        )
        for own, image in images
    ]
    fields, moved = put_floats(start.copy(), device), device.empty(start.shape)
    pair, forces = device.empty((5, *grid.shape)), device.empty(start.shape)
    flow, peaks = put_floats(np.zeros_like(start), device), put_floats(np.ones((2, depth)), device)
    window, spread = box(WINDOW_RADIUS, device), gaussian(FLOW_SIGMA, device)
    for remaining in range(iterations, -1, -1):
        for side, source in enumerate(sources):
            device.launch(_advance, depth, side, *source, flow, peaks, step, fields, moved, pair)
        fields, moved = moved, fields
        if remaining:
            device.launch(_products, depth, pair.reshape(5, depth, -1))
            device.launch(_forces, depth, pair, window(pair), forces)
            flow, peaks = spread(forces), put_floats(np.zeros((2, depth)), device)
            device.launch(_peaks, depth, flow.reshape(6, depth, -1), peaks)
    return device.get(fields)


def joined(fields: np.ndarray, to_template: np.ndarray, device: Device) -> np.ndarray:
    """The template mm [3, *shape] of each voxel, given the affine from voxels to the template."""
    points = device.empty((3, *fields.shape[1:]))
    device.launch(
        _join, fields.shape[1], put_floats(fields, device), put_floats(to_template, device), points
    )
    return device.get(points)
