"""What the voxel stages find in a scan."""

from dataclasses import dataclass

import numpy as np

from connectome_runtime.scan import Grid


@dataclass(frozen=True, eq=False)
class Tissue:
    """The brain's diffusion, on the part of the scan's grid that holds it."""

    grid: Grid
    box: tuple[slice, ...]  # where `grid` lies in the scan's grid
    mask: np.ndarray
    tensors: np.ndarray  # [*shape, 6]
    fa: np.ndarray  # zero on the mask's outer layer, where it is noise
    md: np.ndarray  # mm2/s; nominal when the input was an FA map


@dataclass(frozen=True, eq=False)
class Acquisition:
    """How well a raw series was acquired."""

    motion: np.ndarray  # [n, 4, 4], from corrected mm to the mm of each volume as acquired
    slice_residuals: tuple[np.ndarray, ...]  # per array axis, [n, length]: mean log(signal / fit)
    snr: float  # of the reference signal in white matter; NaN if the fit leaves no residual


@dataclass(frozen=True, eq=False)
class Warp:
    """The map from the scan's millimetres to the template's."""

    grid: Grid  # a regular grid over the brain
    affine: np.ndarray  # [4, 4], the linear part alone
    points: np.ndarray  # [3, *grid.shape], the template mm of each voxel of `grid`
    affine_fit: float  # correlation of FA with the template's inside the brain, after `affine`
    fit: float  # the same after the whole map
    folding: float  # share of the brain where the map turns inside out


@dataclass(frozen=True, eq=False)
class Regions:
    """An atlas on the scan."""

    labels: np.ndarray  # on the tissue's grid; 0 is no region
    coverage: np.ndarray  # [N], the share of each region inside the field of view
    volume: np.ndarray  # [N], mm3 inside the brain mask
    fa: np.ndarray  # [N], mean; NaN where the volume is zero
    md: np.ndarray  # [N], likewise


@dataclass(frozen=True, eq=False)
class Tracts:
    weights: np.ndarray  # [N, N], mm3 of white matter whose streamlines join two regions
    mean_fa: np.ndarray  # [N, N], zero where there is no edge
    mean_length: np.ndarray  # [N, N], mm, likewise
    streamlines: list[np.ndarray] | None  # each [points, 3], RAS+ mm; only on request


@dataclass(frozen=True, eq=False)
class Measurement:
    tissue: Tissue
    acquisition: Acquisition | None  # None unless the input was a raw series
    warp: Warp
    regions: Regions
    tracts: Tracts
    population_directions: bool  # the input had none, so `tracts` is no direct measurement
