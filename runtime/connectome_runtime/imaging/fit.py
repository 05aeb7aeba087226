"""The least-squares tensor fit, fed a few volumes at a time so that memory stays flat."""

import math
from typing import Any

import numpy as np
from numpy import float32, uint64

from connectome_runtime.imaging.device import Array, Device, add_to, kernel, lanes, routine, rows
from connectome_runtime.imaging.sampling import interpolate, put_floats, transform
from connectome_runtime.imaging.tensor import design_matrix
from connectome_runtime.scan import Grid, other_axes

UNKNOWNS = 7  # six tensor entries, in um2/ms, and the log of the reference signal
FLOOR = float32(0.02)  # the least signal believed, as a share of the voxel's mean weighted signal


@routine
def _log(value: Any) -> Any:
    """To 1e-4 from 0.001 to 1000, in operations that vectorise, as the library's does not."""
    root = math.sqrt(math.sqrt(math.sqrt(value)))
    z = (root - float32(1)) / (root + float32(1))
    y = z * z
    tail = float32(1 / 5) + y * (float32(1 / 7) + y * float32(1 / 9))
    return float32(16) * z * (float32(1) + y * (float32(1 / 3) + y * tail))


@kernel
def _accumulate(
    first: int, last: int, volumes: Array, matrices: Array, design: Array, bounds: Array,
    voxels: Array, scale: Array, logs: Array, sums: Array, by_row: Array, by_column: Array,
) -> None:  # fmt: skip
    """Add each volume's moved log signal to the normal equations of a slice's `voxels`."""
    for i in rows(first, last):
        start, count = uint64(bounds[i]), bounds[i + 1] - bounds[i]
        for n in range(len(volumes)):
            for lane in lanes(count):
                p = start + uint64(lane)
                a, b, c = transform(matrices[n], i, voxels[0, p], voxels[1, p])
                signal = interpolate(volumes, n, a, b, c) * scale[p]
                value = _log(signal if signal > FLOOR else FLOOR)
                logs[p] = value
                sums[UNKNOWNS, p] += value * value
            for term in range(UNKNOWNS):
                for lane in lanes(count):
                    p = start + uint64(lane)
                    sums[term, p] += design[n, term] * logs[p]
            for lane in lanes(count):
                p = start + uint64(lane)
                add_to(by_row, (n, i, int(voxels[0, p])), logs[p])
                add_to(by_column, (n, i, int(voxels[1, p])), logs[p])


class TensorFit:
    """`typical` is the mean weighted image; dividing by it keeps the float32 sums precise."""

    def __init__(self, typical: np.ndarray, region: np.ndarray, grid: Grid, device: Device) -> None:
        self.grid, self.device, self.region = grid, device, region & (typical > 0)
        inside = np.flatnonzero(self.region)
        depths, *in_slice = np.unravel_index(inside, grid.shape)
        self.voxels = (
            device.put(np.searchsorted(depths, np.arange(grid.shape[0] + 1))),
            device.put(np.array(in_slice, np.uint16)),
            put_floats(1 / typical.take(inside), device),
            device.empty(inside.shape),
        )
        self.sums = device.put(np.zeros((UNKNOWNS + 1, len(inside)), np.float32))
        self.design = np.zeros((0, UNKNOWNS))
        self.slice_sums = [np.zeros((0, length)) for length in grid.shape]

    def add(
        self, volumes: Array, motion: np.ndarray, bvals: np.ndarray, directions: np.ndarray
    ) -> None:
        device, (depth, height, width) = self.device, self.grid.shape
        design = np.column_stack([-design_matrix(bvals / 1000, directions), np.ones(len(bvals))])
        matrices = np.linalg.inv(self.grid.affine) @ motion @ self.grid.affine
        by_row, by_column = (
            device.put(np.zeros((len(bvals), depth, n), np.float32)) for n in (height, width)
        )
        device.launch(
            _accumulate, depth, volumes, put_floats(matrices, device), put_floats(design, device),
            *self.voxels, self.sums, by_row, by_column,
        )  # fmt: skip
        by_row, by_column = device.get(by_row), device.get(by_column)
        added = by_row.sum(axis=2), by_row.sum(axis=1), by_column.sum(axis=1)
        self.slice_sums = [np.vstack(pair) for pair in zip(self.slice_sums, added, strict=True)]
        self.design = np.vstack([self.design, design])

    def tensors(self) -> np.ndarray:
        solver = (self._inverse()[:, :6] / 1000).astype(np.float32)
        tensors = np.zeros((self.region.size, 6), np.float32)
        tensors[np.flatnonzero(self.region)] = self.device.get(self.sums)[:UNKNOWNS].T @ solver
        return tensors.reshape(*self.grid.shape, 6)

    def slice_residuals(self) -> tuple[np.ndarray, ...]:
        """The fit is linear, so a slice's mean residual is the residual of its mean."""
        residuals = []
        for axis, sums in enumerate(self.slice_sums):
            means = sums / np.maximum(self.region.sum(axis=other_axes(axis)), 1)
            residuals.append(means - self.design @ (self._inverse() @ (self.design.T @ means)))
        return tuple(residuals)

    def snr(self, where: np.ndarray) -> float:
        """The reference signal over the noise, at the median voxel of `where`."""
        spare = len(self.design) - UNKNOWNS
        sums = self.device.get(self.sums).T[np.flatnonzero(where[self.region])[::7]].astype(float)
        if spare < 1 or not len(sums):
            return math.nan
        fitted = sums[:, :UNKNOWNS] @ self._inverse()
        squares = sums[:, UNKNOWNS] - np.sum(fitted * sums[:, :UNKNOWNS], axis=1)
        log_noise = np.sqrt(np.maximum(squares, 1e-8) / spare)  # relative to the weighted signal
        return float(np.median(np.exp(fitted[:, 6]) / log_noise))

    def _inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.design.T @ self.design)
