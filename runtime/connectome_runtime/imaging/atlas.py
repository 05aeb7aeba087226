"""The template and the regions drawn on it."""

from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import cc3d
import numpy as np

from connectome_runtime.imaging.chance import uniform_at
from connectome_runtime.imaging.sampling import apply
from connectome_runtime.io.nifti import read_volume
from connectome_runtime.scan import Grid

FOLDER = Path(__file__).parents[1] / "assets" / "atlas"
PROBES_A_REGION = 400


@dataclass(frozen=True, eq=False)
class Atlas:
    """Regions in the template's (MNI) space."""

    grid: Grid
    labels: np.ndarray  # 1 to len(names); 0 is no region
    names: tuple[str, ...]

    @cached_property
    def lookup(self) -> np.ndarray:
        """`labels` in the one type that kernels are compiled for."""
        return np.require(self.labels, np.int16, ["C", "W"])

    @cached_property
    def probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Points [3, n] in mm spread through the regions, and the index of each one's region."""
        voxels = np.flatnonzero(self.lookup > 0)
        regions = self.lookup.take(voxels) - 1
        chosen = uniform_at(voxels) < (PROBES_A_REGION / np.bincount(regions).clip(1))[regions]
        indices = np.array(np.unravel_index(voxels[chosen], self.grid.shape))
        return apply(self.grid.affine, indices), regions[chosen]

    @cached_property
    def centres(self) -> np.ndarray:
        """[N, 3], in mm; NaN for a region with no voxels."""
        means = cc3d.statistics(self.lookup.view(np.uint16), no_slice_conversion=True)["centroids"]
        voxels = np.full((len(self.names), 3), np.nan)
        voxels[: len(means) - 1] = means[1:]
        return apply(self.grid.affine, voxels.T).T


def region_means(regions: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """The mean of `values` for each region index below `count`; NaN where there are none."""
    with np.errstate(invalid="ignore"):
        return np.bincount(regions, values, count) / np.bincount(regions, minlength=count)


@cache
def aal90() -> Atlas:
    lines = (FOLDER / "aal90.tsv").read_text(encoding="utf-8").splitlines()
    grid, labels = read_volume(FOLDER / "aal.nii.gz")
    cerebral = labels.astype(np.int16)
    cerebral[cerebral > len(lines)] = 0
    return Atlas(grid, cerebral, tuple(line.split("\t")[1] for line in lines))


@cache
def template() -> tuple[Grid, np.ndarray]:
    """The FA template."""
    return read_volume(FOLDER / "mni_fa.nii.gz")
