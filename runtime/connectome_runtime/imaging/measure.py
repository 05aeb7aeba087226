"""The voxel stages in order: from a scan to its measured connectome."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from connectome_runtime.errors import InputError
from connectome_runtime.imaging.atlas import Atlas, aal90
from connectome_runtime.imaging.device import CPU, Device
from connectome_runtime.imaging.measurement import Measurement, Tissue, Warp
from connectome_runtime.imaging.motion import rotation_of
from connectome_runtime.imaging.regions import parcellate
from connectome_runtime.imaging.registration import register
from connectome_runtime.imaging.sampling import apply, sample
from connectome_runtime.imaging.tensor import rotate, with_anisotropy
from connectome_runtime.imaging.tissue import prepare
from connectome_runtime.imaging.tracking import track
from connectome_runtime.scan import Grid, Scan
from connectome_runtime.timing import Stopwatch

Population = tuple[Grid, np.ndarray]  # mean tensors [*shape, 6] in the template's space


@dataclass(frozen=True)
class Settings:
    seeds: int = 150_000
    seed: int = 0
    keep_streamlines: bool = False


def measure(
    scan: Scan,
    *,
    settings: Settings | None = None,
    atlas: Atlas | None = None,
    population: Population | None = None,
    device: Device = CPU,
    watch: Stopwatch | None = None,
) -> Measurement:
    """`atlas` is AAL90 by default. `population` lends its directions to a lone FA map."""
    settings, atlas, watch = settings or Settings(), atlas or aal90(), watch or Stopwatch()
    with _libraries().limit(limits=1, user_api="blas"):  # its idle threads spin against ours
        tissue, acquisition = prepare(scan, device, watch)
        with watch.stage("register"):
            warp = register(tissue, device)
            regions = parcellate(tissue, warp, atlas, scan.grid, device)
        with watch.stage("track"):
            if scan.is_lone_fa:
                tissue = with_population_directions(tissue, warp, population, device)
            tracts = track(
                tissue,
                warp,
                atlas,
                settings.seeds,
                settings.seed,
                settings.keep_streamlines,
                device,
            )
    return Measurement(tissue, acquisition, warp, regions, tracts, scan.is_lone_fa)


def with_atlas(
    measurement: Measurement,
    atlas: Atlas,
    field_of_view: Grid,
    settings: Settings,
    device: Device = CPU,
) -> Measurement:
    """The same tissue and warp, measured between the regions of another atlas."""
    tissue, warp = measurement.tissue, measurement.warp
    return replace(
        measurement,
        regions=parcellate(tissue, warp, atlas, field_of_view, device),
        tracts=track(
            tissue, warp, atlas, settings.seeds, settings.seed, settings.keep_streamlines, device
        ),
    )


def with_population_directions(
    tissue: Tissue, warp: Warp, population: Population | None, device: Device = CPU
) -> Tissue:
    """The tissue's own FA, with the fibre directions that most people have at each place."""
    if population is None:
        raise InputError(
            "an FA map has no fibre directions and the bundle has none to lend; give V1"
        )
    grid, means = population
    here = apply(tissue.grid.affine, np.array(np.nonzero(tissue.mask)))
    there = sample(warp.points, warp.grid, here, device)
    borrowed = sample(np.moveaxis(means, -1, 0), grid, there, device).T
    tensors = tissue.tensors.copy()
    turned = rotate(borrowed, rotation_of(warp.affine[:3, :3]).T)
    tensors[tissue.mask] = with_anisotropy(turned, tissue.fa[tissue.mask])
    return replace(tissue, tensors=tensors)


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()
