"""The connectome of a scan's streamlines.

Seeds fill the voxels whose FA is over 0.2. A streamline of 10 to 250 mm counts, and each of its
ends belongs to the nearest region within 4 mm.
"""

import numpy as np

from connectome_runtime.imaging.atlas import Atlas
from connectome_runtime.imaging.chance import uniform_at
from connectome_runtime.imaging.device import CPU, Array, Device, kernel, lanes, rows
from connectome_runtime.imaging.measurement import Tissue, Tracts, Warp
from connectome_runtime.imaging.regions import atlas_voxel, route
from connectome_runtime.imaging.sampling import nearest, put_floats
from connectome_runtime.imaging.streamlines import FA_LIMIT, MAX_STEPS, Tracker

MIN_STEPS = 10
REACH_MM = 3.6  # to a region's edge, which is about 4 mm to the centre of its nearest voxel
SEEDS_A_ROW = 256
EVEN_STEPS = np.float32(1.2207441) ** np.array([[-1], [-2], [-3]], np.float32)  # fill a cube evenly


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
    starts = _seed_points(tissue, white, seeds, seed) if len(white) else white
    if not starts.size:
        weights, fa, length = np.zeros((3, count, count))
        return Tracts(weights, fa, length, [] if keep_streamlines else None)
    tracker, seeds = Tracker(tissue, device), starts.shape[1]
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


def _seed_points(tissue: Tissue, white: np.ndarray, count: int, seed: int) -> np.ndarray:
    """About `count` points [3, n], shared among the voxels `white` and spread within each."""
    voxels = np.array(np.unravel_index(white, tissue.grid.shape))
    i, j, k = voxels + np.array([[along.start] for along in tissue.box])
    keys = 4 * (i << 20 | j << 10 | k) + np.arange(4)[:, None]
    luck = uniform_at(keys, seed)
    shares = (count / len(white) + luck[3]).astype(np.intp)
    ranks = np.arange(shares.sum()) - np.repeat(np.cumsum(shares) - shares, shares)
    within = np.repeat(luck[:3], shares, axis=1) + ranks.astype(np.float32) * EVEN_STEPS
    corners = np.repeat(voxels.astype(np.float32) - np.float32(0.5), shares, axis=1)
    return corners + (within - np.floor(within))


def _search_offsets(warp: Warp, atlas: Atlas) -> np.ndarray:
    """Steps in atlas voxels that cover a ball in the scan, nearest first."""
    lattice = np.indices((7, 7, 7)).reshape(3, -1).T - 3
    distance = np.linalg.norm(lattice, axis=1)
    ball = lattice[np.argsort(distance, kind="stable")[: np.sum(distance <= 3)]] * (REACH_MM / 3)
    return ball @ np.linalg.solve(atlas.grid.affine, warp.affine)[:3, :3].T
