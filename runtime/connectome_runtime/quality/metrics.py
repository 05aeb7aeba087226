"""The numbers that the checks judge. A number that an input cannot give is left out."""

import math

import numpy as np

from connectome_runtime.imaging.measurement import Acquisition, Measurement, Tissue
from connectome_runtime.imaging.sampling import apply
from connectome_runtime.io.shells import condition_number
from connectome_runtime.scan import FaMap, Scan, Series, other_axes

HEAD_RADIUS_MM = 50.0
FULL_SLICE = 0.5  # of the brain's largest cross-section; smaller ones give noisy means
DROPOUT = 0.25  # the fall in a slice's mean log signal below the fit
STRIPE = 0.2  # the jump in a slice's mean diffusivity, as a share of its neighbours'
LEFT_RIGHT = 2

Metrics = dict[str, float]


def protocol_metrics(scan: Scan) -> Metrics:
    """What is known before any voxel is looked at."""
    metrics = {"slab_mm": float(np.min(scan.grid.spacing * scan.grid.shape))}
    if isinstance(scan.content, Series):
        directions = scan.content.directions[scan.content.weighted]
        metrics["condition_number"] = min(condition_number(directions), 1e6)
    return metrics


def measured_metrics(scan: Scan, measurement: Measurement) -> Metrics:
    tissue, warp = measurement.tissue, measurement.warp
    fa = tissue.fa[::2, ::2, ::2][tissue.fa[::2, ::2, ::2] > 0]
    metrics = {
        "brain_ml": np.count_nonzero(tissue.mask) * tissue.grid.voxel_volume / 1000,
        "fa_median": np.median(fa) if len(fa) else 0,
        "affine_fit": warp.affine_fit,
        "registration_fit": warp.fit,
        "folding": warp.folding,
    }
    if not isinstance(scan.content, FaMap):
        md = tissue.md[::2, ::2, ::2][tissue.mask[::2, ::2, ::2]]
        metrics["md_median"] = 1000 * np.median(md) if len(md) else 0
    if measurement.acquisition:
        metrics |= _acquisition_metrics(measurement.acquisition, tissue)
    return {name: float(value) for name, value in metrics.items() if math.isfinite(value)}


def _acquisition_metrics(acquisition: Acquisition, tissue: Tissue) -> Metrics:
    moved = _displacements(acquisition.motion, tissue)
    dropped, judged = max(
        _dropped_slices(residuals, tissue, axis)
        for axis, residuals in enumerate(acquisition.slice_residuals)
    )
    return {
        "snr": acquisition.snr,
        "motion_mean_mm": moved.mean(),
        "motion_max_mm": moved.max(),
        "dropped_slices": dropped,
        "dropped_share": dropped / max(judged, 1),
    }


def _displacements(motion: np.ndarray, tissue: Tissue) -> np.ndarray:
    """How far each volume lies from the series' median position, on a sphere within the head."""
    centre = apply(tissue.grid.affine, (np.array(tissue.grid.shape) - 1) / 2)
    points = centre[:, None] + HEAD_RADIUS_MM * np.hstack([np.eye(3), -np.eye(3)])
    places = motion[:, :3, :3] @ points + motion[:, :3, 3:]
    return np.linalg.norm(places - np.median(places, axis=0), axis=1).mean(axis=1)


def _dropped_slices(residuals: np.ndarray, tissue: Tissue, axis: int) -> tuple[int, int]:
    """How many slices across an axis lost signal, out of how many."""
    others = other_axes(axis)
    area = tissue.mask.sum(axis=others, dtype=np.int32)
    full = area > FULL_SLICE * area.max()
    if full.sum() < 5:
        return 0, 0
    dark = residuals[:, full] < -DROPOUT
    # A lone reference, or one of only six directions, leaves no residual, but stripes the fit.
    md = tissue.md.sum(axis=others)[full] / area[full]
    striped = np.abs(md - _local_median(md)) > STRIPE * np.abs(np.median(md))
    striped &= axis != LEFT_RIGHT  # the fluid between the hemispheres is a natural stripe
    return int(dark.sum() + (striped & ~dark.any(axis=0)).sum()), dark.size


def _local_median(values: np.ndarray) -> np.ndarray:
    """The median of each five neighbours."""
    padded = np.pad(values, 2, mode="edge")
    return np.median(np.lib.stride_tricks.sliding_window_view(padded, 5), axis=-1)
