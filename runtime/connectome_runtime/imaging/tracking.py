"""Deterministic tensor tracking, and the connectome of its streamlines.

Seeds fill the voxels whose FA is over 0.2. From each, a streamline grows both ways in 1 mm steps
along the interpolated tensor's main axis, until FA falls under 0.2, it turns by more than 45
degrees, or it leaves the mask. Each end belongs to the nearest region within 4 mm.
"""

import math
from typing import Any

import numpy as np
from numpy import float32, uint64

from connectome_runtime.imaging.atlas import Atlas
from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, routine, rows
from connectome_runtime.imaging.measurement import Tissue, Tracts, Warp
from connectome_runtime.imaging.regions import atlas_voxel, route
from connectome_runtime.imaging.sampling import Triple, apply, nearest, put_floats, split

FA_LIMIT = float32(0.2)
TURN_LIMIT = float32(math.cos(math.radians(45)))
MIN_STEPS, MAX_STEPS = 10, 250
REACH_MM = 3.6  # to a region's edge, which is about 4 mm to the centre of its nearest voxel
SEEDS_A_ROW = 256


@routine
def _tensor_at(field: Array, i: Any, j: Any, k: Any) -> Any:
    a, u = split(i, field.shape[0])
    b, v = split(j, field.shape[1])
    c, w = split(k, field.shape[2])
    xx = xy = xz = yy = yz = zz = float32(0)
    one = float32(1)
    for corner in range(8):
        p, q, r = corner >> 2, corner >> 1 & 1, corner & 1
        weight = (u if p else one - u) * (v if q else one - v) * (w if r else one - w)
        x, y, z = a + uint64(p), b + uint64(q), c + uint64(r)
        xx += weight * field[x, y, z, 0]
        xy += weight * field[x, y, z, 1]
        xz += weight * field[x, y, z, 2]
        yy += weight * field[x, y, z, 3]
        yz += weight * field[x, y, z, 4]
        zz += weight * field[x, y, z, 5]
    return xx, xy, xz, yy, yz, zz


@routine
def _main_axis(xx: Any, xy: Any, xz: Any, yy: Any, yz: Any, zz: Any) -> Any:
    """A tensor's FA and the unit vector of its largest eigenvalue."""
    mean = (xx + yy + zz) * float32(1 / 3)
    xx, yy, zz = xx - mean, yy - mean, zz - mean
    spread = (
        xx * xx + yy * yy + zz * zz + float32(2) * (xy * xy + xz * xz + yz * yz) + float32(1e-12)
    )
    fa = math.sqrt(float32(1.5) * spread / (spread + float32(3) * mean * mean))
    size = math.sqrt(spread * float32(1 / 6))
    determinant = xx * (yy * zz - yz * yz) - xy * (xy * zz - yz * xz) + xz * (xy * yz - yy * xz)
    t = math.sqrt(max(float32(1) + determinant / (float32(2) * size * size * size), float32(0)))
    # The cubic's largest root is 2 cos(acos(t * t - 1) / 3), which this matches to 3e-4.
    root = float32(1.00029) + t * (float32(0.8121) + t * (float32(-0.09511) + t * float32(0.01473)))
    top = size * root
    xx, yy, zz = xx - top, yy - top, zz - top
    # Every column of the adjugate lies along the axis; the one with the largest diagonal is safest.
    ax, ay, az = yy * zz - yz * yz, xx * zz - xz * xz, xx * yy - xy * xy
    bx, by, bz = xy * xz - xx * yz, xy * yz - yy * xz, xz * yz - zz * xy
    if ax >= ay and ax >= az:
        x, y, z = ax, bz, by
    elif ay >= az:
        x, y, z = bz, ay, bx
    else:
        x, y, z = by, bx, az
    scale = float32(1) / math.sqrt(x * x + y * y + z * z + float32(1e-30))
    return fa, x * scale, y * scale, z * scale


@kernel
def _follow(
    first: int, last: int, field: Array, mask: Array, to_voxels: Array, seeds: Array, ends: Array,
    path: Array,
) -> None:  # fmt: skip
    for row in rows(first, last):
        for lane in lanes(min(SEEDS_A_ROW, seeds.shape[1] - row * SEEDS_A_ROW)):
            n = row * SEEDS_A_ROW + lane
            for side in range(2):
                i, j, k = seeds[0, n], seeds[1, n], seeds[2, n]
                px = py = pz = total = float32(0)
                steps = 0
                while steps <= MAX_STEPS:
                    xx, xy, xz, yy, yz, zz = _tensor_at(field, i, j, k)
                    fa, x, y, z = _main_axis(xx, xy, xz, yy, yz, zz)
                    dot = x * px + y * py + z * pz if steps else float32(2 * side - 1)
                    if not (fa >= FA_LIMIT and abs(dot) >= TURN_LIMIT):
                        break
                    sign = math.copysign(float32(1), dot)
                    px, py, pz = sign * x, sign * y, sign * z
                    a = i + to_voxels[0, 0] * px + to_voxels[0, 1] * py + to_voxels[0, 2] * pz
                    b = j + to_voxels[1, 0] * px + to_voxels[1, 1] * py + to_voxels[1, 2] * pz
                    c = k + to_voxels[2, 0] * px + to_voxels[2, 1] * py + to_voxels[2, 2] * pz
                    if not nearest(mask, a, b, c):
                        break
                    i, j, k = a, b, c
                    if len(path):
                        (
                            path[n, side, steps, 0],
                            path[n, side, steps, 1],
                            path[n, side, steps, 2],
                        ) = i, j, k
                    total += min(fa, float32(1))
                    steps += 1
                ends[n, side, 0], ends[n, side, 1], ends[n, side, 2] = i, j, k
                ends[n, side, 3], ends[n, side, 4] = steps, total


@kernel
def _assign(
    first: int, last: int, ends: Array, points: Array, matrices: Array, atlas: Array,
    offsets: Array, regions: Array,
) -> None:  # fmt: skip
    """Give both ends of each streamline of a fit length the first label along `offsets`."""
    for row in rows(first, last):
        for lane in lanes(min(SEEDS_A_ROW, len(ends) - row * SEEDS_A_ROW)):
            n = row * SEEDS_A_ROW + lane
            wanted = MIN_STEPS <= ends[n, 0, 3] + ends[n, 1, 3] <= MAX_STEPS
            for side in range(2):
                label = 0
                if wanted:
                    i, j, k = atlas_voxel(
                        points, matrices, ends[n, side, 0], ends[n, side, 1], ends[n, side, 2]
                    )
                    for m in range(len(offsets)):
                        label = nearest(
                            atlas, i + offsets[m, 0], j + offsets[m, 1], k + offsets[m, 2]
                        )
                        if label:
                            break
                regions[side, n], wanted = label, label > 0


def track(
    tissue: Tissue, warp: Warp, atlas: Atlas, seeds: int, seed: int = 0,
    keep_streamlines: bool = False, device: Device = CPU,
) -> Tracts:  # fmt: skip
    count, grid = len(atlas.names), tissue.grid
    white = np.flatnonzero(tissue.fa > FA_LIMIT)
    if not len(white):
        return Tracts(*np.zeros((3, count, count)), [] if keep_streamlines else None)
    starts = _seed_points(white, grid.shape, seeds, seed)
    field = (
        put_floats(tissue.tensors * np.float32(1000), device),
        device.put(tissue.mask.astype(np.int16)),
        put_floats(np.linalg.inv(grid.affine), device),
    )
    ends, regions = device.empty((seeds, 2, 5)), device.empty((2, seeds), np.int16)
    row_count = -(-seeds // SEEDS_A_ROW)
    device.launch(_follow, row_count, *field, device.put(starts), ends, device.empty((0, 2, 1, 3)))
    device.launch(
        _assign, row_count, ends, *route(grid, warp, atlas, device), device.put(atlas.lookup),
        put_floats(_search_offsets(warp, atlas), device), regions,
    )  # fmt: skip
    one, other = device.get(regions).astype(np.intp)
    joining = np.flatnonzero((other > 0) & (one != other))
    edges, found = (one[joining] - 1) * count + other[joining] - 1, device.get(ends)[joining]
    length, fa_sum = (found[:, 0, 3:] + found[:, 1, 3:]).T

    def edge_sums(values: np.ndarray | None) -> np.ndarray:
        sums = np.bincount(edges, values, count * count).reshape(count, count)
        return sums + sums.T

    counts = edge_sums(None)
    return Tracts(
        weights=counts * (len(white) * grid.voxel_volume / seeds),
        mean_fa=edge_sums(fa_sum / length) / np.maximum(counts, 1),
        mean_length=edge_sums(length) / np.maximum(counts, 1),
        streamlines=_trace(field, starts[:, joining], grid.affine, device)
        if keep_streamlines
        else None,
    )


def _seed_points(voxels: np.ndarray, shape: tuple[int, ...], count: int, seed: int) -> np.ndarray:
    """Points [3, count] shared evenly among the voxels, in storage order, which suits the cache."""
    rng = np.random.default_rng(seed)
    chosen = ((np.arange(count) + rng.random()) * (len(voxels) / count)).astype(np.intp)
    corners = np.array(np.unravel_index(voxels, shape), np.float32) - np.float32(0.5)
    return corners.take(chosen, axis=1, mode="clip") + rng.random((3, count), np.float32)


def _search_offsets(warp: Warp, atlas: Atlas) -> np.ndarray:
    """Steps in atlas voxels that cover a ball in the scan, nearest first."""
    lattice = np.indices((7, 7, 7)).reshape(3, -1).T - 3
    distance = np.linalg.norm(lattice, axis=1)
    ball = lattice[np.argsort(distance, kind="stable")[: np.sum(distance <= 3)]] * (REACH_MM / 3)
    return ball @ np.linalg.solve(atlas.grid.affine, warp.affine)[:3, :3].T


def _trace(
    field: tuple[Array, ...], starts: np.ndarray, affine: np.ndarray, device: Device
) -> list[np.ndarray]:
    """Follow `starts` again, a few thousand at a time, and keep every point."""
    streamlines = []
    for part in (
        np.array_split(starts, max(starts.shape[1] // 4096, 1), axis=1) if starts.size else ()
    ):
        count = part.shape[1]
        ends, path = device.empty((count, 2, 5)), device.empty((count, 2, MAX_STEPS + 1, 3))
        device.launch(_follow, -(-count // SEEDS_A_ROW), *field, device.put(part), ends, path)
        steps = device.get(ends)[..., 3].astype(int)
        for start, (back, on), (m, n) in zip(part.T, device.get(path), steps, strict=True):
            streamlines.append(apply(affine, np.vstack([back[:m][::-1], start, on[:n]]).T).T)
    return streamlines
