"""Affine alignment by mutual information, for head motion and for the template alike.

Each step is Fisher scoring of p(moving | fixed), with the update composed inversely, so that the
image gradient is that of the fixed image and is computed once.
"""

import numpy as np
from numpy import float32, uint64

from connectome_runtime.imaging.chance import uniform_at
from connectome_runtime.imaging.device import Array, Device, add_to, kernel, lanes, rows
from connectome_runtime.imaging.sampling import (
    apply,
    differences,
    interpolate,
    mix,
    put_floats,
    split,
    transform,
)
from connectome_runtime.scan import Grid

BINS = 32
UNIT = 1024  # histograms count in integers, so that the order of additions cannot matter
CLEARLY_WORSE = 0.95  # interpolation alone changes the information by a few percent
LEVER_MM = 60.0  # about a brain's radius: a unit of any parameter then moves it by about 1 mm

# The freedoms of a transform, as combinations of the twelve entries of its top three rows.
_ENTRY = np.eye(12).reshape(3, 4, 12)
_SHIFTS = [_ENTRY[axis, 3] for axis in range(3)]
_TURNS = [_ENTRY[a, b] - _ENTRY[b, a] for a, b in ((0, 1), (0, 2), (1, 2))]
RIGID = np.array(_SHIFTS + _TURNS)
SIMILARITY = np.array([*RIGID, _ENTRY[0, 0] + _ENTRY[1, 1] + _ENTRY[2, 2]])
AFFINE = np.eye(12)

_SPREAD = np.exp(-0.5 * np.subtract.outer(np.arange(BINS), np.arange(BINS)) ** 2 / 0.7**2)
_PAIRS = np.triu_indices(12)


@kernel
def _count(
    first: int, last: int, volumes: Array, channels: Array, matrices: Array, scales: Array,
    points: Array, levels: Array, counts: Array,
) -> None:  # fmt: skip
    """Joint histograms. `points` holds three coordinates and the fixed image's level."""
    for row in rows(first, last):
        matrix, channel, scale = matrices[row], channels[row], scales[row]
        for n in lanes(points.shape[1]):
            i, j, k = transform(matrix, points[0, n], points[1, n], points[2, n])
            levels[row, n] = scale * interpolate(volumes, channel, i, j, k)
        for n in lanes(points.shape[1]):
            fixed = uint64(int(points[3, n] + float32(0.5)))
            moving, fraction = split(levels[row, n], BINS)
            upper = int(fraction * float32(UNIT))
            add_to(counts, (row, fixed, moving), UNIT - upper)
            add_to(counts, (row, fixed, moving + uint64(1)), upper)


@kernel
def _score(first: int, last: int, slopes: Array, points: Array, levels: Array) -> None:
    """Replace each moving level by the slope of its log-likelihood in the fixed level."""
    for row in rows(first, last):
        for n in lanes(points.shape[1]):
            fixed = uint64(int(points[3, n] + float32(0.5)))
            moving, fraction = split(levels[row, n], BINS)
            low, high = slopes[row, fixed, moving], slopes[row, fixed, moving + uint64(1)]
            levels[row, n] = mix(low, high, fraction)


def brightest(image: np.ndarray) -> float:
    """The value that fills the top histogram bin."""
    values = image.ravel()[:: max(image.size // 10_000, 1) | 1]
    rank = int(0.998 * len(values))
    return max(float(np.partition(values, rank)[rank]), 1e-30)


class Aligner:
    """Aligns volumes to one fixed image, judged at about `samples` voxels of `region`."""

    def __init__(
        self, fixed: np.ndarray, grid: Grid, region: np.ndarray, samples: int, device: Device
    ) -> None:
        chosen = np.flatnonzero(region)
        chosen = chosen[uniform_at(chosen) < samples / len(chosen)]
        voxels = np.array(np.unravel_index(chosen, grid.shape))
        level = np.clip(fixed * np.float32((BINS - 1) / brightest(fixed)), 0, BINS - 1)
        points = apply(grid.affine, voxels)
        self.device, self.points = device, put_floats(np.vstack([points, level[*voxels]]), device)

        centre = points.mean(axis=1)
        self.lever = np.hstack([np.eye(3), -centre[:, None]]) / LEVER_MM
        self.lever = np.vstack([self.lever, [0, 0, 0, 1]])
        arm = np.vstack([apply(self.lever, points), np.ones(len(chosen), np.float32)])
        slope = (np.linalg.inv(grid.affine[:3, :3]).T @ differences(level, voxels)).astype(
            np.float32
        )
        self.jacobian = (slope[:, None] * arm).reshape(12, -1)
        self.products = self.jacobian[_PAIRS[0]] * self.jacobian[_PAIRS[1]]

    def align(
        self, volumes: Array, grid: Grid, channels: np.ndarray, tops: np.ndarray,
        start: np.ndarray, freedoms: np.ndarray, iterations: int, tolerance: float,
    ) -> tuple[np.ndarray, np.ndarray]:  # fmt: skip
        """Maps [n, 4, 4] from fixed mm to the mm of `volumes[channels]`, and their information.

        `tops` is each one's `brightest` value. A map is done when a step is under `tolerance` mm.
        """
        found, information = start.copy(), np.zeros(len(start))
        velocity, active = np.zeros((len(start), len(freedoms))), np.arange(len(start))
        to_voxels, gain = np.linalg.inv(grid.affine), np.ones((len(start), 1))
        for iteration in range(iterations):
            scores, information[active] = self._scores(
                volumes, channels[active], to_voxels @ found[active], tops[active]
            )
            if iteration == 0:
                at_start = information.copy()
            step = self._step(scores, freedoms)
            # Steps fall short where the images differ, so those that agree gather speed. A
            # reversal means that the optimum was passed, and later steps are shorter.
            agree = np.sum(step * velocity[active], axis=1, keepdims=True) >= 0
            gain[active] *= np.where(agree, 1, 0.5)
            velocity[active] = gain[active] * step + 0.7 * agree * velocity[active]
            change = np.tile(np.eye(4), (len(active), 1, 1))
            change[:, :3] += (velocity[active] @ freedoms).reshape(-1, 3, 4) @ self.lever
            found[active] = found[active] @ np.linalg.inv(change)
            active = active[np.linalg.norm(velocity[active], axis=1) > tolerance]
            if not len(active):
                break
        # Images with one hard edge, such as a shared mask's, can only be moved apart.
        worse = information < CLEARLY_WORSE * at_start
        found[worse], information[worse] = start[worse], at_start[worse]
        return found, information

    def _scores(
        self, volumes: Array, channels: np.ndarray, matrices: np.ndarray, tops: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        device, count = self.device, len(channels)
        levels = device.empty((count, self.points.shape[1]))
        counts = device.put(np.zeros((count, BINS, BINS), np.int64))
        device.launch(
            _count, count, volumes, device.put(channels), put_floats(matrices, device),
            put_floats((BINS - 1) / tops, device), self.points, levels, counts,
        )  # fmt: skip
        joint = _SPREAD @ (device.get(counts) + 0.05 * UNIT) @ _SPREAD
        joint /= joint.sum(axis=(1, 2), keepdims=True)
        given_fixed = np.log(joint / joint.sum(axis=2, keepdims=True))
        gain = given_fixed - np.log(joint.sum(axis=1, keepdims=True))
        slopes = put_floats(np.gradient(given_fixed, axis=1), device)
        device.launch(_score, count, slopes, self.points, levels)
        return device.get(levels), np.sum(joint * gain, axis=(1, 2))

    def _step(self, scores: np.ndarray, freedoms: np.ndarray) -> np.ndarray:
        curvature = np.zeros((len(scores), 12, 12))
        curvature[:, *_PAIRS] = curvature[:, *_PAIRS[::-1]] = (scores * scores) @ self.products.T
        curvature = freedoms @ curvature @ freedoms.T
        damping = 1e-4 * np.trace(curvature, axis1=1, axis2=2) + 1e-9
        curvature += damping[:, None, None] * np.eye(len(freedoms))
        slope = scores @ self.jacobian.T @ freedoms.T
        return np.linalg.solve(curvature, slope[..., None])[..., 0]
