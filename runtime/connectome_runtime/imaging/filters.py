"""Separable filters on volumes, or on stacks of them along leading axes."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy import uint64

from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, rows

FAR = np.float32(1e6)


@kernel
def _filter_axis(
    first: int, last: int, source: Array, taps: Array, position: Array, depth: int, length: int,
    stride: int, min_plus: bool, target: Array,
) -> None:  # fmt: skip
    """One pass over flat arrays, a plane to a row, which keeps the inner loops long.

    `position` is each lane's index along the axis. Past the edge, a voxel stands for itself.
    """
    plane = len(position)
    for row in rows(first, last):
        start = uint64(row * plane)
        along_depth = row % depth if stride == plane and length == depth else 0
        for lane in lanes(plane):
            target[start + uint64(lane)] = FAR if min_plus else 0
        for tap in range(len(taps)):
            offset, weight = tap - len(taps) // 2, taps[tap]
            shifted = uint64(row * plane + offset * stride)
            low, high = np.int32(-offset - along_depth), np.int32(length - offset - along_depth)
            for lane in lanes(plane):
                here = start + uint64(lane)
                value = source[here]
                if (position[lane] >= low) & (position[lane] < high):
                    value = source[shifted + uint64(lane)]
                if min_plus:
                    target[here] = target[here] if target[here] < value + weight else value + weight
                else:
                    target[here] += weight * value


@lru_cache(maxsize=16)
def _positions(height: int, width: int, device: Device) -> list[Array]:
    return [device.put(along.ravel()) for along in np.indices((1, height, width), np.int32)]


class Filter:
    """A weighted sum along each of the last three axes; or, with `min_plus`, the least sum."""

    def __init__(self, taps: Sequence[np.ndarray], device: Device, min_plus: bool = False) -> None:
        self.taps = [device.put(along.astype(np.float32)) for along in taps]
        self.device, self.min_plus = device, min_plus

    def __call__(self, volumes: Array) -> Array:
        depth, height, width = volumes.shape[-3:]
        source, plane = volumes.reshape(volumes.size), height * width
        result, spare = self.device.empty(source.shape), self.device.empty(source.shape)
        passes = zip(
            self.taps, _positions(height, width, self.device), (depth, height, width),
            (plane, width, 1), (result, spare, result), strict=True,
        )  # fmt: skip
        for taps, position, length, stride, target in passes:
            self.device.launch(
                _filter_axis, source.size // plane, source, taps, position, depth, length, stride,
                self.min_plus, target,
            )  # fmt: skip
            source = target
        return result.reshape(volumes.shape)


def gaussian(sigma: float | np.ndarray, device: Device = CPU) -> Filter:
    """`sigma` is in voxels, for all axes or for each."""
    taps = []
    for width in np.maximum(np.broadcast_to(sigma, 3), 0.01):
        reach = round(2.5 * width)
        bell = np.exp(-0.5 * (np.arange(-reach, reach + 1) / width) ** 2)
        taps.append(bell / bell.sum())
    return Filter(taps, device)


def box(radius: int, device: Device = CPU) -> Filter:
    return Filter([np.full(2 * radius + 1, 1 / (2 * radius + 1))] * 3, device)


def smooth(volume: np.ndarray, sigma: float | np.ndarray, device: Device = CPU) -> np.ndarray:
    """A Gaussian blur of a host array."""
    return device.get(gaussian(sigma, device)(device.put(volume.astype(np.float32, copy=False))))


def dilate(
    mask: np.ndarray, radius: float, spacing: float | np.ndarray = 1.0, device: Device = CPU
) -> np.ndarray:
    """All voxels within `radius` of the mask."""
    steps = np.broadcast_to(spacing, 3)
    squares = [(np.arange(-(radius // step), radius // step + 1) * step) ** 2 for step in steps]
    distances = Filter(squares, device, min_plus=True)(device.put(~mask * FAR))
    return device.get(distances) <= radius**2


def erode(
    mask: np.ndarray, radius: float, spacing: float | np.ndarray = 1.0, device: Device = CPU
) -> np.ndarray:
    return ~dilate(~mask, radius, spacing, device)
