"""Separable filters on volumes, or on stacks of them along leading axes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy import int32, uint64

from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, rows

FAR = np.float32(1e6)


@kernel
def _filter_axis(
    first: int, last: int, source: Array, lead: int, taps: Array, position: Array, depth: int,
    length: int, stride: int, min_plus: bool, target: Array,
) -> None:  # fmt: skip
    """One pass over flat arrays, a plane to a row, which keeps the inner loop long.

    `taps` run from the centre outwards, and `position` is each lane's index along the axis. Past
    the edge a voxel stands for itself, but the neighbour is loaded all the same, so for passes
    within a plane `source` has `lead` spare entries at each end.
    """
    plane = len(position)
    for row in rows(first, last):
        out, centre = uint64(row * plane), row * plane + lead
        for lane in lanes(plane):
            value = source[uint64(centre) + uint64(lane)]
            target[out + uint64(lane)] = value if min_plus else taps[0] * value
        for offset in range(1, len(taps)):
            weight, low, high = taps[offset], int32(offset), int32(length - offset)
            behind, ahead = centre - offset * stride, centre + offset * stride
            if stride == plane:
                behind = behind if row % depth >= offset else centre
                ahead = ahead if row % depth + offset < depth else centre
                low, high = int32(0), int32(1)
            for lane in lanes(plane):
                n = uint64(lane)
                own, so_far = source[uint64(centre) + n], target[out + n]
                a, b = source[uint64(behind) + n], source[uint64(ahead) + n]
                a, b = a if position[n] >= low else own, b if position[n] < high else own
                if min_plus:
                    value = weight + (a if a < b else b)
                    target[out + n] = value if value < so_far else so_far
                else:
                    target[out + n] = so_far + weight * (a + b)


@lru_cache(maxsize=16)
def plane_positions(height: int, width: int, device: Device) -> list[Array]:
    """Each voxel of a flattened plane: its index along the three axes."""
    return [device.put(along.ravel()) for along in np.indices((1, height, width), np.int32)]


class Filter:
    """A symmetric weighted sum along the last three axes; with `min_plus`, the least sum."""

    def __init__(self, taps: Sequence[np.ndarray], device: Device, min_plus: bool = False) -> None:
        self.taps = [device.put(along.astype(np.float32)) for along in taps]
        self.device, self.min_plus = device, min_plus

    def __call__(self, volumes: Array) -> Array:
        depth, height, width = volumes.shape[-3:]
        size, plane = int(volumes.size), height * width
        spare = max(len(self.taps[1]) * width, len(self.taps[2]))
        one, other = (self.device.empty((size + 2 * spare,)) for _ in range(2))
        source, lead = volumes.reshape(size), 0
        for taps, position, length, stride, target in zip(
            self.taps, plane_positions(height, width, self.device), (depth, height, width),
            (plane, width, 1), (one, other, one), strict=True,
        ):  # fmt: skip
            self.device.launch(
                _filter_axis, size // plane, source, lead, taps, position, depth, length, stride,
                self.min_plus, target[spare:],
            )  # fmt: skip
            source, lead = target, spare
        return source[spare : spare + size].reshape(volumes.shape)


def gaussian(sigma: float | np.ndarray, device: Device = CPU) -> Filter:
    """`sigma` is in voxels, for all axes or for each."""
    taps = []
    for width in np.maximum(np.broadcast_to(sigma, 3), 0.01):
        reach = round(2.5 * width)
        bell = np.exp(-0.5 * (np.arange(reach + 1) / width) ** 2)
        taps.append(bell / (2 * bell.sum() - 1))
    return Filter(taps, device)


def box(radius: int, device: Device = CPU) -> Filter:
    return Filter([np.full(radius + 1, 1 / (2 * radius + 1))] * 3, device)


def smooth(volume: np.ndarray, sigma: float | np.ndarray, device: Device = CPU) -> np.ndarray:
    """A Gaussian blur of a host array."""
    return device.get(gaussian(sigma, device)(device.put(volume.astype(np.float32, copy=False))))


def dilate(
    mask: np.ndarray, radius: float, spacing: float | np.ndarray = 1.0, device: Device = CPU
) -> np.ndarray:
    """All voxels within `radius` of the mask."""
    radius *= 1.001  # it is often a multiple of the spacing, which headers hold only roughly
    steps = np.broadcast_to(spacing, 3)
    squares = [(np.arange(radius // step + 1) * step) ** 2 for step in steps]
    distances = Filter(squares, device, min_plus=True)(device.put(~mask * FAR))
    return device.get(distances) <= radius**2


def erode(
    mask: np.ndarray, radius: float, spacing: float | np.ndarray = 1.0, device: Device = CPU
) -> np.ndarray:
    return ~dilate(~mask, radius, spacing, device)
