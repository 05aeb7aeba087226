"""The connectome of a scan's streamlines.

Seeds fill the voxels whose FA is over 0.2. A streamline of 10 to 250 mm counts, and each of its
ends belongs to the nearest region within 4 mm.
"""

import numpy as np

from connectome_runtime.imaging.atlas import Atlas
from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, rows
from connectome_runtime.imaging.measurement import Tissue, Tracts, Warp
from connectome_runtime.imaging.regions import atlas_voxel, route
from connectome_runtime.imaging.sampling import nearest, put_floats
from connectome_runtime.imaging.streamlines import FA_LIMIT, MAX_STEPS, Tracker

MIN_STEPS = 10
REACH_MM = 3.6  # to a region's edge, which is about 4 mm to the centre of its nearest voxel
SEEDS_A_ROW = 256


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
    tracker = Tracker(tissue, device)
    ends, regions = tracker.ends(starts), device.empty((2, seeds), np.int16)
    device.launch(
        _assign, -(-seeds // SEEDS_A_ROW), ends, *route(grid, warp, atlas, device),
        device.put(atlas.lookup), put_floats(_search_offsets(warp, atlas), device), regions,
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
        streamlines=tracker.streamlines(starts[:, joining]) if keep_streamlines else None,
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
