"""Values between voxels, and grids made from grids. Past an edge, the edge's value holds."""

from typing import Any

import numpy as np
from numpy import float32, int32, uint32, uint64
from numpy.typing import ArrayLike

from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, routine, rows
from connectome_runtime.scan import Grid, other_axes

Triple = tuple[Any, Any, Any]
POINTS_A_ROW = 4096


@routine
def transform(matrix: Array, i: Any, j: Any, k: Any) -> Triple:
    i, j, k = float32(i), float32(j), float32(k)
    return (
        matrix[0, 0] * i + matrix[0, 1] * j + matrix[0, 2] * k + matrix[0, 3],
        matrix[1, 0] * i + matrix[1, 1] * j + matrix[1, 2] * k + matrix[1, 3],
        matrix[2, 0] * i + matrix[2, 1] * j + matrix[2, 2] * k + matrix[2, 3],
    )


@routine
def split(position: Any, length: int) -> tuple[Any, Any]:
    """The cell along an axis of at least two voxels, and the fraction of the way through it."""
    top = float32(length - 1) * float32(0.999999)
    position = position if position > float32(0) else float32(0)  # NaN ends here too
    position = position if position < top else top
    cell = int32(position)
    return uint32(cell), position - float32(cell)


@routine
def mix(low: Any, high: Any, fraction: Any) -> Any:
    return low + fraction * (high - low)


@routine
def interpolate(volumes: Array, channel: int, i: Any, j: Any, k: Any) -> Any:
    """Trilinear interpolation in one volume of a stack."""
    a, u = split(i, volumes.shape[1])
    b, v = split(j, volumes.shape[2])
    c, w = split(k, volumes.shape[3])
    n, a1, b1, c1 = uint64(channel), a + uint64(1), b + uint64(1), c + uint64(1)
    near = mix(
        mix(volumes[n, a, b, c], volumes[n, a, b, c1], w),
        mix(volumes[n, a, b1, c], volumes[n, a, b1, c1], w), v,
    )  # fmt: skip
    far = mix(
        mix(volumes[n, a1, b, c], volumes[n, a1, b, c1], w),
        mix(volumes[n, a1, b1, c], volumes[n, a1, b1, c1], w), v,
    )  # fmt: skip
    return mix(near, far, u)


@routine
def interpolate_vector(field: Array, channel: int, i: Any, j: Any, k: Any) -> Triple:
    return (
        interpolate(field, channel, i, j, k),
        interpolate(field, channel + 1, i, j, k),
        interpolate(field, channel + 2, i, j, k),
    )


@routine
def nearest(volume: Array, i: Any, j: Any, k: Any) -> Any:
    """The nearest voxel's value, or zero outside the volume."""
    i, j, k = i + float32(0.5), j + float32(0.5), k + float32(0.5)
    depth, height, width = volume.shape
    zero = float32(0)
    above = (i >= zero) & (j >= zero) & (k >= zero)
    if above & (i < float32(depth)) & (j < float32(height)) & (k < float32(width)):
        return int32(volume[uint32(int32(i)), uint32(int32(j)), uint32(int32(k))])
    return int32(0)


@kernel
def _resample(first: int, last: int, volumes: Array, matrix: Array, result: Array) -> None:
    for row in rows(first, last):
        i, j = divmod(row, result.shape[2])
        for channel in range(len(volumes)):
            for k in lanes(result.shape[3]):
                a, b, c = transform(matrix, i, j, k)
                result[channel, i, j, k] = interpolate(volumes, channel, a, b, c)


@kernel
def _sample(
    first: int, last: int, volumes: Array, matrix: Array, points: Array, result: Array
) -> None:
    for row in rows(first, last):
        start = row * POINTS_A_ROW
        for channel in range(len(volumes)):
            for lane in lanes(min(POINTS_A_ROW, points.shape[1] - start)):
                n = start + lane
                a, b, c = transform(matrix, points[0, n], points[1, n], points[2, n])
                result[channel, n] = interpolate(volumes, channel, a, b, c)


def put_floats(array: ArrayLike, device: Device) -> Array:
    return device.put(np.asarray(array, np.float32))


def resample(volumes: np.ndarray, source: Grid, target: Grid, device: Device = CPU) -> np.ndarray:
    """A volume, or a stack of them along leading axes, on another grid."""
    stack = put_floats(volumes.reshape(-1, *source.shape), device)
    matrix = put_floats(np.linalg.solve(source.affine, target.affine), device)
    result = device.empty((len(stack), *target.shape))
    device.launch(_resample, target.shape[0] * target.shape[1], stack, matrix, result)
    return device.get(result).reshape(*volumes.shape[:-3], *target.shape)


def sample(volumes: np.ndarray, grid: Grid, points: np.ndarray, device: Device = CPU) -> np.ndarray:
    """A volume, or a stack of them along leading axes, at `points` [3, ...] in millimetres."""
    stack = put_floats(volumes.reshape(-1, *grid.shape), device)
    flat = put_floats(points.reshape(3, -1), device)
    result = device.empty((len(stack), flat.shape[1]))
    matrix = put_floats(np.linalg.inv(grid.affine), device)
    device.launch(_sample, -(-flat.shape[1] // POINTS_A_ROW), stack, matrix, flat, result)
    return device.get(result).reshape(*volumes.shape[:-3], *points.shape[1:])


def apply(affine: np.ndarray, points: np.ndarray) -> np.ndarray:
    """An affine applied to `points` [3, ...]."""
    matrix = affine.astype(np.float32)
    moved = matrix[:3, :3] @ points.reshape(3, -1).astype(np.float32, copy=False) + matrix[:3, 3:]
    return moved.reshape(points.shape)


def voxel_points(grid: Grid) -> np.ndarray:
    """The millimetres of every voxel, as [3, *shape]."""
    return apply(grid.affine, np.indices(grid.shape, np.float32))


def respaced(grid: Grid, spacing: float | np.ndarray) -> Grid:
    """The same field of view in voxels of another size."""
    scale = spacing / grid.spacing
    shape = np.maximum(np.round(grid.shape / scale), 2).astype(int)
    matrix = np.diag([*scale, 1.0])
    matrix[:3, 3] = (np.subtract(grid.shape, 1) - (shape - 1) * scale) / 2
    return Grid(tuple(shape.tolist()), grid.affine @ matrix)


def cropped(grid: Grid, box: tuple[slice, ...]) -> Grid:
    matrix = np.eye(4)
    matrix[:3, 3] = [along.start for along in box]
    return Grid(tuple(along.stop - along.start for along in box), grid.affine @ matrix)


def bounding_box(mask: np.ndarray, margin: float | np.ndarray) -> tuple[slice, ...]:
    """Slices that hold a non-empty mask and `margin` voxels around it."""
    box = []
    for axis, extra in enumerate(np.broadcast_to(np.ceil(margin), 3).astype(int)):
        filled = np.flatnonzero(mask.any(axis=other_axes(axis)))
        low, high = max(filled[0] - extra, 0), min(filled[-1] + extra + 1, mask.shape[axis])
        box.append(slice(int(low), int(high)))
    return tuple(box)


def differences(volumes: np.ndarray, voxels: np.ndarray) -> np.ndarray:
    """Central differences [3, ..., n] along each array axis, at `voxels` [3, n]."""
    shape = volumes.shape[-3:]
    flat, index = volumes.reshape(*volumes.shape[:-3], -1), np.ravel_multi_index(voxels, shape)
    result = []
    for along, length, stride in zip(
        voxels, shape, (shape[1] * shape[2], shape[2], 1), strict=True
    ):
        ahead, behind = along < length - 1, along > 0
        change = flat.take(index + stride * ahead, -1) - flat.take(index - stride * behind, -1)
        result.append(change / np.add(ahead, behind, dtype=np.float32))
    return np.array(result)
