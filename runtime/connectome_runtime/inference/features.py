"""What ConnectomeDiffuser is told about a scan. Training and inference both get it from here."""

import numpy as np

from connectome_runtime.imaging.measurement import Acquisition, Measurement, Tissue
from connectome_runtime.imaging.tensor import IDENTITY, mean_diffusivity
from connectome_runtime.imaging.tracking import FA_LIMIT
from connectome_runtime.quality.coverage import missing_regions

NODES = 90
VOXELS_SAMPLED = 30_000
NOMINAL_VOLUMES = 30  # stands in when the input was no raw series

REGION_COLUMNS = (
    *("coverage", "volume", "fa", "md", "white_matter", "coherence"),
    *(f"fa_over_0.{tenths}" for tenths in range(1, 6)),
    *(f"shape_{axes}" for axes in ("xx", "xy", "xz", "yy", "yz", "zz")),
    *("strength", "degree", "crossing", "tract_fa", "tract_length"),
)
SCAN_COLUMNS = (
    *("finest_spacing", "coarsest_spacing", "volumes", "exact_fit", "noise", "motion"),
    *("population_directions", "affine_fit", "fit", "mean_coverage"),
    *("brain_volume", "white_matter_volume", "white_matter_fa"),
    *(f"coherence_{axis}" for axis in "sar"),
)
COLUMNS = (*(f"weight_{node + 1}" for node in range(NODES)), *REGION_COLUMNS, *SCAN_COLUMNS)

# Odd AAL labels are on the left.
CROSSING = np.add.outer(np.arange(NODES), np.arange(NODES)) % 2 == 1

_FROBENIUS = np.sqrt(2 - IDENTITY)


def model_inputs(measurement: Measurement) -> dict[str, np.ndarray]:
    """The anatomical matrix [90, 128], and each edge's mean FA and length [2, 90, 90]."""
    tracts = measurement.tracts
    along_edges = np.stack([tracts.mean_fa, tracts.mean_length / 100])
    return {"anatomy": anatomical_matrix(measurement), "tracts": along_edges.astype(np.float32)}


def anatomical_matrix(measurement: Measurement) -> np.ndarray:
    """A finite row of `COLUMNS` for each region. Weights are log(1 + mm3)."""
    regions, tissue = measurement.regions, measurement.tissue
    voxels = _some(tissue.mask)
    fa, labels = tissue.fa[voxels], regions.labels[voxels]
    shapes, coherence = _shapes(tissue, voxels)
    white = fa > FA_LIMIT

    def mean_by_region(values: np.ndarray, among: np.ndarray | slice = slice(None)) -> np.ndarray:
        totals = np.bincount(labels[among], values[among], NODES + 1)
        return (totals / np.maximum(np.bincount(labels[among], minlength=NODES + 1), 1))[1:]

    by_region = [
        regions.coverage * ~missing_regions(measurement),
        np.log(regions.volume + 500),
        np.nan_to_num(regions.fa),
        np.nan_to_num(regions.md / np.median(tissue.md[voxels]), nan=1.0),
        np.log(regions.volume * mean_by_region(white) + 100),
        mean_by_region(coherence.mean(axis=0), white),
        *(mean_by_region(fa > tenths / 10) for tenths in range(1, 6)),
        *(mean_by_region(component, white) for component in shapes.T),
        *_connectivity(measurement),
    ]
    brain = np.count_nonzero(tissue.mask) * tissue.grid.voxel_volume
    white_count = max(int(np.count_nonzero(white)), 1)
    whole_scan = [
        *np.log(np.sort(tissue.grid.spacing)[[0, -1]]),
        *_quality(measurement.acquisition),
        measurement.population_directions,
        measurement.warp.affine_fit,
        measurement.warp.fit,
        regions.coverage.mean(),
        np.log(brain),
        np.log(brain * white_count / len(white)),
        fa[white].sum() / white_count,
        *coherence[:, white].sum(axis=1) / white_count,
    ]
    columns = [np.log1p(measurement.tracts.weights), *by_region, np.tile(whole_scan, (NODES, 1))]
    return np.nan_to_num(np.column_stack(columns)).astype(np.float32)


def _some(mask: np.ndarray) -> tuple[np.ndarray, ...]:
    """Indices of evenly spread voxels of a mask, so that the cost does not grow with the scan."""
    flat = np.flatnonzero(mask)
    chosen = np.linspace(0, len(flat) - 1, min(len(flat), VOXELS_SAMPLED)).astype(int)
    return np.unravel_index(flat[chosen], mask.shape)


def _shapes(tissue: Tissue, voxels: tuple[np.ndarray, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Unit anisotropic parts [n, 6], and their likeness to the next voxel's on each axis [3, n].

    Noise lowers that likeness, so it tells the quality even of a ready-made tensor map.
    """
    flat, tensors = np.ravel_multi_index(voxels, tissue.mask.shape), tissue.tensors.reshape(-1, 6)

    def shape_at(offset: int) -> np.ndarray:
        found = tensors.take(flat + offset, axis=0, mode="clip")
        part = (found - mean_diffusivity(found)[:, None] * IDENTITY) * _FROBENIUS
        return part / np.sqrt(np.einsum("ij,ij->i", part, part) + 1e-20)[:, None]

    _, rows, columns = tissue.mask.shape
    here = shape_at(0)
    likeness = [
        np.einsum("ij,ij->i", here, shape_at(step)) for step in (rows * columns, columns, 1)
    ]
    return here, np.array(likeness)


def _connectivity(measurement: Measurement) -> list[np.ndarray]:
    tracts = measurement.tracts
    strength = tracts.weights.sum(axis=1)
    shares = tracts.weights / np.maximum(strength, 1)[:, None]
    return [
        np.log1p(strength),
        (tracts.weights > 5).sum(axis=1),
        *((shares * value).sum(axis=1) for value in (CROSSING, tracts.mean_fa, tracts.mean_length)),
    ]


def _quality(acquisition: Acquisition | None) -> list[float]:
    if acquisition is None:
        return [np.log(NOMINAL_VOLUMES), 0.0, 0.0, 0.0]
    volumes = len(acquisition.motion)
    noise = 1 / acquisition.snr if acquisition.snr > 0 else 0.0
    turned = np.linalg.norm(acquisition.motion[:, :3, :3] - np.eye(3), axis=(1, 2)).mean()
    return [np.log(min(volumes, 2 * NOMINAL_VOLUMES)), float(volumes <= 7), noise, turned]
