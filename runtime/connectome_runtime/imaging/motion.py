"""Head motion and eddy currents: one affine for each volume of a series."""

import numpy as np

from connectome_runtime.imaging.alignment import AFFINE, RIGID, Aligner, brightest
from connectome_runtime.imaging.device import Array, Device
from connectome_runtime.imaging.filters import dilate
from connectome_runtime.scan import Grid

SAMPLES = 10_000
ITERATIONS = 25
TOLERANCE_MM = 0.08
RIM_MM = 6  # of background around the brain, so that its edge takes part


class MotionEstimator:
    """Aligns volumes to the series' mean weighted image.

    Nothing is blurred: that lets each direction's own contrast pull a volume out of place.
    """

    def __init__(self, target: np.ndarray, mask: np.ndarray, grid: Grid, device: Device) -> None:
        self.grid = grid
        region = dilate(mask, RIM_MM, grid.spacing, device)
        self.aligner = Aligner(target, grid, region, SAMPLES, device)

    def __call__(self, volumes: Array, on_host: np.ndarray, weighted: np.ndarray) -> np.ndarray:
        """Maps [n, 4, 4] from corrected mm to each volume's mm."""
        motion = np.tile(np.eye(4), (len(weighted), 1, 1))
        tops = np.array([brightest(volume) for volume in on_host])
        for kind, freedoms in ((weighted, AFFINE), (~weighted, RIGID)):  # b=0 has no eddy currents
            if len(chosen := np.flatnonzero(kind)):
                motion[chosen], _ = self.aligner.align(
                    volumes, self.grid, chosen, tops[chosen], motion[chosen], freedoms, ITERATIONS,
                    TOLERANCE_MM,
                )  # fmt: skip
        return motion


def rotation_of(linear: np.ndarray) -> np.ndarray:
    """The rotation nearest to each of [..., 3, 3] matrices."""
    left, _, right = np.linalg.svd(linear)
    return left @ right


def corrected_directions(directions: np.ndarray, motion: np.ndarray) -> np.ndarray:
    """Gradient directions as the head felt them."""
    return np.einsum("nji,nj->ni", rotation_of(motion[:, :3, :3]), directions)
