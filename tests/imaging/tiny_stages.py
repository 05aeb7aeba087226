"""Every kernel, through the code that launches it, on volumes small enough for the simulator.

Run as a module with NUMBA_ENABLE_CUDASIM=1, this saves what the CUDA forms give.
"""

import sys

import numpy as np

from connectome_runtime.imaging import deformation, filters, regions, sampling, tracking
from connectome_runtime.imaging.alignment import AFFINE, Aligner
from connectome_runtime.imaging.atlas import Atlas
from connectome_runtime.imaging.fit import TensorFit
from connectome_runtime.imaging.measurement import Warp
from connectome_runtime.imaging.tensor import outer, with_anisotropy
from connectome_runtime.imaging.tissue import from_tensors
from connectome_runtime.scan import Grid

GRID = Grid((5, 6, 7), np.diag([2.0, 2.5, 3.0, 1.0]))


def run(device):
    rng = np.random.default_rng(0)
    images = filters.smooth(rng.random((8, *GRID.shape)), 0.7)
    everywhere, moved = np.ones(GRID.shape, bool), np.eye(4)
    moved[:3] += rng.normal(0, 0.03, (3, 4))
    found = {
        "smooth": filters.smooth(images[0], np.array([0.6, 1.0, 1.3]), device),
        "dilate": filters.dilate(images[0] > 0.62, 3, GRID.spacing, device),
        "resample": sampling.resample(images[:2], GRID, sampling.respaced(GRID, 4), device),
        "sample": sampling.sample(images[:2], GRID, rng.uniform(-2, 15, (3, 20)), device),
    }

    aligner = Aligner(images[0], GRID, everywhere, 150, device)
    found["alignment"], _ = aligner.align(
        device.put(images), GRID, np.array([0]), np.array([1.0]), moved[None], AFFINE, 1, 0
    )

    fit = TensorFit(images[0], images[1] > 0.5, GRID, device)
    bvals, directions = np.array([0] + [1000] * 7), rng.normal(size=(8, 3))
    fit.add(device.put(images), np.tile(moved, (8, 1, 1)), bvals, directions)
    found["tensors"], found["slices"] = 1000 * fit.tensors(), np.hstack(fit.slice_residuals())

    level = deformation.Level(shrink=1, blur=0, iterations=2, step=0.3, fluid=0.5)
    start, pair = np.zeros((6, *GRID.shape), np.float32), [(GRID, images[0]), (GRID, images[1])]
    found["fields"] = deformation.deform(pair, GRID, start, level, device)
    found["points"] = deformation.joined(found["fields"], GRID.affine, device)

    fibres = np.array([0.1, 0.2, 1]) + rng.normal(0, 0.1, (*GRID.shape, 3))
    tensors = with_anisotropy(outer(fibres), np.full(GRID.shape, 0.6))
    tissue = from_tensors(GRID, tuple(slice(0, n) for n in GRID.shape), everywhere, tensors)
    atlas = Atlas(GRID, np.broadcast_to([1, 0, 0, 0, 0, 0, 2], GRID.shape), ("one", "two"))
    warp = Warp(GRID, np.eye(4), sampling.voxel_points(GRID), 1, 1, 0)
    found["labels"] = regions.parcellate(tissue, warp, atlas, GRID, device).labels
    tracts = tracking.track(tissue, warp, atlas, 40, 0, True, device)
    found["weights"], found["mean_fa"] = tracts.weights, tracts.mean_fa
    return found | {"streamlines": np.concatenate(tracts.streamlines)}


if __name__ == "__main__":
    from connectome_runtime.imaging import cuda

    cuda.BLOCK_THREADS = 3  # each is a Python thread here
    np.savez(sys.argv[1], **run(cuda.CudaDevice()))
