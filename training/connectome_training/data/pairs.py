"""Many training pairs from one scan: vary the head, track it densely, then scan it badly."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.measure import Settings, measure, with_population_directions
from connectome_runtime.imaging.measurement import Acquisition, Measurement, Tissue, Warp
from connectome_runtime.imaging.regions import parcellate, to_scan
from connectome_runtime.imaging.registration import register
from connectome_runtime.imaging.sampling import apply, resample, sample, voxel_points
from connectome_runtime.imaging.tensor import principal_direction
from connectome_runtime.imaging.tissue import prepare
from connectome_runtime.imaging.tracking import track
from connectome_runtime.inference.features import model_inputs
from connectome_runtime.quality.coverage import missing_regions
from connectome_runtime.scan import FaMap, Grid, Scan, Series
from connectome_runtime.simulation import heads, lesions
from connectome_runtime.simulation.scanner import Protocol, acquire, hurried
from connectome_training.data.example import FIBRES, Example
from connectome_training.data.population import average, field_of, template_grid

DENSE_SEEDS = 400_000
MISREGISTRATION_MM = 0.8  # in input and target; they then differ as real scans and references do
MOST_DONORS = 4  # few enough that most examples owe nothing to the people left out of a fold
VOLUME_MM = 7.0
FIBRE_STEP_MM = 3.0
# Dealt out in turn. Leucotomy is left out on purpose: it tests damage that training never showed.
LESION_CYCLE = ("", "ball", "", "thinning", "callosum", "", "thinning", "ball", "")


@dataclass(frozen=True, eq=False)
class Head:
    person: str
    name: str
    scan: Scan
    measurement: Measurement
    reference: np.ndarray | None = None  # [90, 90], mm3

    @cached_property
    def sides(self) -> list[tuple[Tissue, Warp]]:
        """The head and its mirror image."""
        mirror = heads.mirrored(self.measurement.tissue)
        return [(self.measurement.tissue, self.measurement.warp), (mirror, register(mirror))]

    def field(self) -> np.ndarray:
        return average(field_of(*side) for side in self.sides)[1]


def real_pairs(
    head: Head, rescans: int, fields: Mapping[str, np.ndarray], rng: np.random.Generator
) -> Iterator[Example]:
    """The scan as it is, then poorer copies and its FA map, each through the whole of `measure`.

    `fields` are other people's, by person. The first FA map borrows from them all, as a new scan's
    would.
    """
    found, scan = head.measurement, head.scan
    weights = _dense(found.tissue, found.warp, rng) if head.reference is None else head.reference
    about = _about(head, 0, "", np.log1p(weights) + _unseen(found))
    yield example(found, "full", **about)
    for _ in range(rescans):
        if isinstance(scan.content, Series):
            poor = hurried(scan, scan.content, _protocol(rng), rng)
        else:
            poor = _rescan(found.tissue, rng)
        yield example(measure(poor), "poor", **about)
    fa_map = Scan(found.tissue.grid, FaMap(found.tissue.fa))
    for index in range(max(2, 1 + rescans // 2) if fields else 0):
        donors = _some(fields, rng) if index else tuple(fields)
        borrowed = measure(fa_map, population=average(fields[donor] for donor in donors))
        yield example(borrowed, "fa", donors, **about)


def variant_pairs(
    head: Head, variant: int, fields: Mapping[str, np.ndarray], rng: np.random.Generator
) -> Iterator[Example]:
    """A simulated relative of the head, scanned in several ways.

    Its warp is known, so a random error stands in for registration, the slowest stage.
    """
    bend = rng.uniform(0, 3)
    tissue, warp = heads.scaled(*head.sides[variant % 2], rng.uniform(0.92, 1.08))
    warp = heads.bent(warp, bend, rng)
    if tissue.grid.voxel_volume < 20 and rng.random() < 0.3:  # or voxel size would name the person
        tissue = heads.coarsened(tissue, rng.uniform(2.6, 3.4))
    if kind := LESION_CYCLE[variant % len(LESION_CYCLE)]:
        tissue = lesions.damaged(tissue, warp, _lesion(kind, tissue, warp, rng))
    weights = _dense(tissue, heads.bent(warp, MISREGISTRATION_MM, rng), rng)
    full = _measured(tissue, head.measurement.acquisition, warp, tissue.grid, rng)
    about = _about(head, variant, kind, np.log1p(weights) + _unseen(full))
    yield example(full, "full", **about)
    for _ in range(2):
        poor = _rescan(tissue, rng)
        yield example(_measured(*prepare(poor), warp, poor.grid, rng), "poor", **about)
    if fields and bend < 2.5:  # registration would undo a larger bend before directions are lent
        donors = _some(fields, rng)
        lent = with_population_directions(
            prepare(Scan(tissue.grid, FaMap(tissue.fa)))[0],
            warp,
            average(fields[donor] for donor in donors),
        )
        borrowed = replace(
            _measured(lent, None, warp, tissue.grid, rng), population_directions=True
        )
        yield example(borrowed, "fa", donors, **about)


def example(
    found: Measurement, acquisition: str, donors: tuple[str, ...] = (), **about: Any
) -> Example:
    """`about` holds the fields of `Example` that a measurement cannot tell."""
    tissue, about = found.tissue, about | model_inputs(found)
    coarse = to_scan(found.warp, voxel_points(template_grid(VOLUME_MM)))
    return Example(
        acquisition=acquisition,
        donors=donors,
        fibres=_fibres(tissue, found.warp),
        volume=sample(tissue.fa, tissue.grid, coarse).astype(np.float16),
        target=about.pop("target").astype(np.float32),
        **about,
    )


def _about(head: Head, variant: int, lesion: str, target: np.ndarray) -> dict[str, Any]:
    referenced = head.reference is not None and not variant
    names = {"person": head.person, "scan": head.name, "variant": variant, "lesion": lesion}
    return {**names, "referenced": referenced, "target": target}


def _dense(tissue: Tissue, warp: Warp, rng: np.random.Generator) -> np.ndarray:
    return track(tissue, warp, aal90(), DENSE_SEEDS, int(rng.integers(1, 2**31))).weights


def _measured(
    tissue: Tissue, acquired: Acquisition | None, warp: Warp, view: Grid, rng: np.random.Generator
) -> Measurement:
    warp = heads.bent(warp, MISREGISTRATION_MM, rng)
    regions = parcellate(tissue, warp, aal90(), view)
    tracts = track(tissue, warp, aal90(), Settings().seeds)
    return Measurement(tissue, acquired, warp, regions, tracts, False)


def _unseen(found: Measurement) -> np.ndarray:
    """NaN on the edges of regions that the scan does not show, and zero elsewhere."""
    missing = missing_regions(found)
    return np.where(missing[:, None] | missing, np.nan, 0.0)


def _some(fields: Mapping[str, np.ndarray], rng: np.random.Generator) -> tuple[str, ...]:
    count = min(MOST_DONORS, (len(fields) + 1) // 2)
    return tuple(rng.permutation(list(fields))[:count].tolist())


def _protocol(rng: np.random.Generator) -> Protocol:
    return Protocol(
        directions=int(rng.choice([6, 6, 6, 8, 12, 20])),
        bval=float(rng.choice([800, 1000, 1500])),
        noise=rng.uniform(0.03, 0.16),
        slice_mm=rng.uniform(3.5, 5.5) * (rng.random() < 0.15),
        motion=rng.uniform(0.2, 1.0) * (rng.random() < 0.25),
        cut_mm=rng.uniform(-40, 30) * (rng.random() < 0.15),
    )


def _rescan(tissue: Tissue, rng: np.random.Generator) -> Scan:
    scan = acquire(tissue.grid, tissue.tensors, tissue.mask, _protocol(rng), rng)
    return replace(scan, mask=resample(tissue.mask, tissue.grid, scan.grid) > 0.5)


def _lesion(kind: str, tissue: Tissue, warp: Warp, rng: np.random.Generator) -> lesions.Lesion:
    if kind == "thinning":
        return lesions.temporal_thinning(rng.uniform(0.25, 0.55))
    if kind == "callosum":
        middle, reach = rng.uniform(-40, 30), rng.uniform(15, 110)
        return lesions.callosum(middle - reach, middle + reach)
    centre = sample(warp.points, warp.grid, _white_points(tissue, 1, rng))[:, 0]
    return lesions.ball(centre, rng.uniform(10, 35), min(1.0, rng.uniform(0.5, 2)))


def _white_points(tissue: Tissue, count: int, rng: np.random.Generator) -> np.ndarray:
    """The mm [3, count] of random voxels in the upper half of the brain's white-matter FA."""
    white = np.flatnonzero(tissue.fa >= min(0.35, tissue.fa.max()))
    voxels = np.unravel_index(rng.choice(white, count), tissue.grid.shape)
    return apply(tissue.grid.affine, np.array(voxels))


def _fibres(tissue: Tissue, warp: Warp) -> np.ndarray:
    """A midpoint step each way along the scan's own fibres, in the template's frame."""
    tensors = np.ascontiguousarray(np.moveaxis(tissue.tensors, -1, 0))
    here = _white_points(tissue, FIBRES, np.random.default_rng(0))

    def direction(points: np.ndarray) -> np.ndarray:
        return principal_direction(sample(tensors, tissue.grid, points).T).T

    def step(heading: np.ndarray) -> np.ndarray:
        onward = direction(here + heading * FIBRE_STEP_MM / 2)
        return here + onward * np.copysign(FIBRE_STEP_MM, (onward * heading).sum(axis=0))

    ahead = direction(here)
    return apply(warp.affine, np.stack([step(-ahead), here, step(ahead)], axis=1)).T
