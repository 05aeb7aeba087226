"""The least-squares tensor fit, fed a few volumes at a time so that memory stays flat."""

import math

import numpy as np
from numpy import float32

from connectome_runtime.imaging.device import Array, Device, add_to, kernel, lanes, rows
from connectome_runtime.imaging.sampling import interpolate, put_floats, transform
from connectome_runtime.imaging.tensor import design_matrix
from connectome_runtime.scan import Grid

UNKNOWNS = 7  # six tensor entries, in um2/ms, and the log of the reference signal
FLOOR = float32(0.02)  # the least signal believed, as a share of the voxel's mean weighted signal


@kernel
def _accumulate(
    first: int, last: int, volumes: Array, matrices: Array, design: Array, scale: Array,
    sums: Array, by_row: Array, by_column: Array,
) -> None:  # fmt: skip
    """Add each volume's moved log signal to the normal equations, where `scale` is not zero."""
    _, height, width = scale.shape
    for i in rows(first, last):
        for n in range(len(volumes)):
            matrix, terms = matrices[n], design[n]
            for j in range(height):
                total = float32(0)
                for k in lanes(width):
                    if scale[i, j, k] > 0:
                        a, b, c = transform(matrix, i, j, k)
                        signal = interpolate(volumes, n, a, b, c) * scale[i, j, k]
                        value = float32(math.log(signal if signal > FLOOR else FLOOR))
                        for term in range(UNKNOWNS):
                            sums[i, j, k, term] += terms[term] * value
                        sums[i, j, k, UNKNOWNS] += value * value
                        by_column[n, i, k] += value
                        total += value
                add_to(by_row, (n, i, j), total)


class TensorFit:
    """`typical` is the mean weighted image; dividing by it keeps the float32 sums precise."""

    def __init__(self, typical: np.ndarray, region: np.ndarray, grid: Grid, device: Device) -> None:
        self.grid, self.device, self.region = grid, device, region & (typical > 0)
        scale = np.divide(1, typical, out=np.zeros_like(typical), where=self.region)
        self.scale = device.put(scale)
        self.sums = device.put(np.zeros((*grid.shape, UNKNOWNS + 1), np.float32))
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
            self.scale, self.sums, by_row, by_column,
        )  # fmt: skip
        by_row, by_column = device.get(by_row), device.get(by_column)
        added = by_row.sum(axis=2), by_row.sum(axis=1), by_column.sum(axis=1)
        self.slice_sums = [np.vstack(pair) for pair in zip(self.slice_sums, added, strict=True)]
        self.design = np.vstack([self.design, design])

    def tensors(self) -> np.ndarray:
        solver = np.zeros((UNKNOWNS + 1, 6), np.float32)
        solver[:UNKNOWNS] = self._inverse()[:, :6] / 1000
        sums = self.device.get(self.sums).reshape(-1, UNKNOWNS + 1)
        return (sums @ solver).reshape(*self.grid.shape, 6)

    def slice_residuals(self) -> tuple[np.ndarray, ...]:
        """The fit is linear, so a slice's mean residual is the residual of its mean."""
        residuals = []
        for axis, sums in enumerate(self.slice_sums):
            means = sums / np.maximum(self.region.sum(axis=tuple({0, 1, 2} - {axis})), 1)
            residuals.append(means - self.design @ (self._inverse() @ (self.design.T @ means)))
        return tuple(residuals)

    def snr(self, where: np.ndarray) -> float:
        """The reference signal over the noise, at the median voxel of `where`."""
        spare = len(self.design) - UNKNOWNS
        sums = self.device.get(self.sums)[where & self.region][::7].astype(float)
        if spare < 1 or not len(sums):
            return math.nan
        fitted = sums[:, :UNKNOWNS] @ self._inverse()
        squares = sums[:, UNKNOWNS] - np.sum(fitted * sums[:, :UNKNOWNS], axis=1)
        log_noise = np.sqrt(np.maximum(squares, 1e-8) / spare)  # relative to the weighted signal
        return float(np.median(np.exp(fitted[:, 6]) / log_noise))

    def _inverse(self) -> np.ndarray:
        return np.linalg.pinv(self.design.T @ self.design)
