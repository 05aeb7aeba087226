"""Head motion and eddy currents: one affine for each volume of a series."""

import numpy as np

from connectome_runtime.imaging.alignment import AFFINE, RIGID, Aligner, brightest
from connectome_runtime.imaging.device import Array, Device
from connectome_runtime.imaging.filters import dilate, gaussian
from connectome_runtime.scan import Grid

SAMPLES = 15_000
ITERATIONS = 12
SIGMA_MM = 2.0


class MotionEstimator:
    """Aligns volumes to the series' mean weighted image."""

    def __init__(self, target: np.ndarray, mask: np.ndarray, grid: Grid, device: Device) -> None:
        self.grid, self.device = grid, device
        self.blur = gaussian(SIGMA_MM / grid.spacing, device)
        region = dilate(mask, 6, grid.spacing, device)
        blurred = device.get(self.blur(device.put(target)))
        self.smooth = Aligner(blurred, grid, region, SAMPLES, device)
        self.sharp = Aligner(target, grid, region, SAMPLES, device)

    def __call__(self, volumes: Array, on_host: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        """Maps [n, 4, 4] from corrected mm to each volume's mm.

        References have no eddy currents, so they move rigidly. They are not blurred, since their
        bright fluid would spread and pull them off the tissue.
        """
        motion = np.tile(np.eye(4), (len(weighted), 1, 1))
        tops = np.array([brightest(volume) for volume in on_host])
        for chosen, aligner, stack, freedoms in (
            (np.flatnonzero(weighted), self.smooth, self.blur(volumes), AFFINE),
            (np.flatnonzero(~weighted), self.sharp, volumes, RIGID),
        ):
            if len(chosen):
                motion[chosen], _ = aligner.align(
                    stack, self.grid, chosen, tops[chosen], motion[chosen], freedoms, ITERATIONS
                )
        return motion


def rotation_of(linear: np.ndarray) -> np.ndarray:
    """The rotation nearest to each of [..., 3, 3] matrices."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def corrected_directions(directions: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Gradient directions as the head felt them."""
    return np.einsum("nji,nj->ni", rotation_of(motion[:, :3, :3]), directions)
