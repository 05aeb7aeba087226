"""Deterministic streamlines through a field of tensors.

From a seed, a streamline grows both ways in 1 mm steps along the interpolated tensor's main axis,
until FA falls under 0.2, it turns by more than 45 degrees, or it leaves the mask.

One step depends on the last, so a row advances `WALKERS` half-streamlines side by side in one
vectorised loop, and a walker that has stopped takes the row's next half.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, int16, int32, uint64

from connectome_runtime.imaging.device import Array, Device, add_to, kernel, lanes, routine, rows
from connectome_runtime.imaging.measurement import Tissue
from connectome_runtime.imaging.sampling import apply, nearest, put_floats, split

FA_LIMIT = float32(0.2)
TURN_LIMIT = float32(math.cos(math.radians(45)))
MAX_STEPS = 250
WALKERS = 64
HALVES_A_ROW = 8192
QUANTUM = 2e-7  # mm2/s. Tensors are held as pairs of int16, which halves the memory reads.

# Where each of a walker's numbers starts in a row's state. The first five are its result.
I, J, K, STEPS, FA_SUM, X, Y, Z, WALKING, STATE_SIZE = range(0, 10 * WALKERS, WALKERS)  # noqa: E741
NONE_YET, NONE_LEFT = -1, -2


@routine
def _add_corner(sums: Any, weight: Any, field: Array, a: Any, b: Any, c: Any) -> Any:
    xx, xy, xz, yy, yz, zz = sums
    p, q, r = field[a, b, c, 0], field[a, b, c, 1], field[a, b, c, 2]
    return (
        xx + weight * float32(int16(p & 0xFFFF)), xy + weight * float32(int32(p >> 16)),
        xz + weight * float32(int16(q & 0xFFFF)), yy + weight * float32(int32(q >> 16)),
        yz + weight * float32(int16(r & 0xFFFF)), zz + weight * float32(int32(r >> 16)),
    )  # fmt: skip


@routine
def _add_face(sums: Any, weight: Any, field: Array, a: Any, b: Any, c: Any, v: Any, w: Any) -> Any:
    far, near, b1, c1 = weight * v, weight - weight * v, b + uint64(1), c + uint64(1)
    sums = _add_corner(sums, near - near * w, field, a, b, c)
    sums = _add_corner(sums, near * w, field, a, b, c1)
    sums = _add_corner(sums, far - far * w, field, a, b1, c)
    return _add_corner(sums, far * w, field, a, b1, c1)


@routine
def _tensor_at(field: Array, i: Any, j: Any, k: Any) -> Any:
    a, u = split(i, field.shape[0])
    b, v = split(j, field.shape[1])
    c, w = split(k, field.shape[2])
    zero, unit = float32(0), float32(QUANTUM * 1000)  # um2/ms, which keeps cubes within float32
    sums = _add_face((zero, zero, zero, zero, zero, zero), unit - unit * u, field, a, b, c, v, w)
    return _add_face(sums, unit * u, field, a + uint64(1), b, c, v, w)


@routine
def _main_axis(tensor: Any) -> Any:
    """A tensor's FA and the unit vector of its largest eigenvalue."""
    xx, xy, xz, yy, yz, zz = tensor
    mean = (xx + yy + zz) * float32(1 / 3)
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = xx * xx + yy * yy + zz * zz + float32(2) * (xy * xy + xz * xz + yz * yz)
    fa = math.sqrt(float32(1.5) * spread / (spread + float32(3) * mean * mean + float32(1e-12)))
    size = math.sqrt(spread * float32(1 / 6) + float32(1e-12))
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    t = math.sqrt(abs(float32(1) + determinant / (float32(2) * size * size * size)))
    # The cubic's largest root is 2 cos(acos(t * t - 1) / 3), which this matches to 3e-4.
    root = float32(1.00029) + t * (float32(0.8121) + t * (float32(-0.09511) + t * float32(0.01473)))
    xx, yy, zz = xx - size * root, yy - size * root, zz - size * root
    # Every column of the adjugate lies along the axis; the one with the largest diagonal is safest.
    ax, ay, az = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    bx, by, bz = xy * xz - xx * yz, xy * yz - yy * xz, xz * yz - zz * xy
    if (ax >= ay) & (ax >= az):
        x, y, z = ax, bz, by
    elif ay >= az:
        x, y, z = bz, ay, bx
    else:
        x, y, z = by, bx, az
    scale = float32(1) / math.sqrt(x * x + y * y + z * z + float32(1e-30))
    return fa, x * scale, y * scale, z * scale


@routine
def _step(state: Array, n: int, field: Array, mask: Array, to_voxels: Array) -> None:
    """Move walker `n` on, or stop it. Before the first step, WALKING's sign is the way to go."""
    i, j, k, steps = state[I + n], state[J + n], state[K + n], state[STEPS + n]
    walking = state[WALKING + n]
    fa, x, y, z = _main_axis(_tensor_at(field, i, j, k))
    turn = x * state[X + n] + y * state[Y + n] + z * state[Z + n]
    turn = turn if steps > 0 else walking
    if turn < 0:
        x, y, z = -x, -y, -z
    a = i + to_voxels[0, 0] * x + to_voxels[0, 1] * y + to_voxels[0, 2] * z
    b = j + to_voxels[1, 0] * x + to_voxels[1, 1] * y + to_voxels[1, 2] * z
    c = k + to_voxels[2, 0] * x + to_voxels[2, 1] * y + to_voxels[2, 2] * z
    allowed = (fa >= FA_LIMIT) & (abs(turn) >= TURN_LIMIT) & (steps <= float32(MAX_STEPS))
    if allowed & (nearest(mask, a, b, c) != 0):
        state[I + n], state[J + n], state[K + n] = a, b, c
        state[STEPS + n] = steps + float32(1)
        state[FA_SUM + n] += fa if fa < float32(1) else float32(1)
    else:
        walking = float32(0)
    state[X + n], state[Y + n], state[Z + n], state[WALKING + n] = x, y, z, walking


@kernel
def _follow(
    first: int, last: int, field: Array, mask: Array, to_voxels: Array, seeds: Array,
    states: Array, halves: Array, taken: Array, ends: Array, paths: Array,
) -> None:  # fmt: skip
    for row in rows(first, last):
        state, stop = states[row], min((row + 1) * HALVES_A_ROW, len(ends))
        busy = True
        while busy:
            busy = False
            for lane in lanes(WALKERS):
                n = uint64(lane)
                half = halves[row, n]
                if state[WALKING + lane] == 0 and half != NONE_LEFT:
                    if half != NONE_YET:
                        for part in range(5):
                            ends[half, part] = state[part * WALKERS + lane]
                    half = row * HALVES_A_ROW + add_to(taken, row, 1)
                    halves[row, n] = half if half < stop else NONE_LEFT
                    if half < stop:
                        for axis in range(3):
                            state[axis * WALKERS + lane] = seeds[axis, half >> 1]
                        state[STEPS + lane] = state[FA_SUM + lane] = 0
                        state[WALKING + lane] = 1 if half & 1 else -1
                if state[WALKING + lane] != 0:
                    busy = True
                    for axis in range(3 if len(paths) else 0):
                        paths[half, int(state[STEPS + lane]), axis] = state[axis * WALKERS + lane]
            for lane in lanes(WALKERS):
                _step(state, lane, field, mask, to_voxels)


class Tracker:
    def __init__(self, tissue: Tissue, device: Device) -> None:
        self.affine, self.device = tissue.grid.affine, device
        counts = tissue.tensors * np.float32(1 / QUANTUM)
        packed = np.rint(counts.clip(-32767, 32767, out=counts), out=counts).astype("<i2", "C")
        self.field = (
            device.put(packed.view("<i4")),
            device.put(tissue.mask.astype(np.int32)),
            put_floats(np.linalg.inv(self.affine), device),
        )

    def ends(self, seeds: np.ndarray, paths: Array | None = None) -> Array:
        """For seeds [3, n] in voxels, [n, 2, 5]: each half's last voxel, steps and sum of FA."""
        device, count = self.device, seeds.shape[1]
        row_count, ends = -(-2 * count // HALVES_A_ROW), device.empty((2 * count, 5))
        device.launch(
            _follow, row_count, *self.field, device.put(seeds),
            device.put(np.zeros((row_count, STATE_SIZE), np.float32)),
            device.put(np.full((row_count, WALKERS), NONE_YET)),
            device.put(np.zeros(row_count, np.int64)), ends,
            device.empty((0, 1, 3)) if paths is None else paths,
        )  # fmt: skip
        return ends.reshape(count, 2, 5)

    def streamlines(self, seeds: np.ndarray) -> list[np.ndarray]:
        """Every point, in mm, of the streamlines from `seeds`."""
        found = []
        for first in range(0, seeds.shape[1], HALVES_A_ROW):
            part = seeds[:, first : first + HALVES_A_ROW]
            paths = self.device.empty((2 * part.shape[1], MAX_STEPS + 2, 3))
            steps = self.device.get(self.ends(part, paths))[..., 3].astype(int)
            halves = self.device.get(paths).reshape(len(steps), 2, -1, 3)
            lines = [
                np.concatenate([back[m:0:-1], on[: n + 1]])
                for (back, on), (m, n) in zip(halves, steps, strict=True)
            ]
            points = apply(self.affine, np.concatenate(lines).T).T
            found += np.split(points, np.cumsum([len(line) for line in lines[:-1]], dtype=int))
        return found
