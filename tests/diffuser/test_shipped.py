"""The bundle in the package, through the runtime alone."""

from dataclasses import replace

import numpy as np
import pytest

from connectome_runtime.errors import InputError
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.imaging.measure import Settings
from connectome_runtime.imaging.tracking import track
from connectome_runtime.inference.bundle import SHIPPED, Bundle
from connectome_runtime.inference.diffuser import generate
from connectome_runtime.inference.features import COLUMNS, CROSSING, anatomical_matrix
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.simulation import lesions


@pytest.fixture(scope="module")
def draw():
    bundle, runner = Bundle.load(), CpuRunner()
    return lambda measurement, **options: generate(measurement, bundle, runner, **options)


def test_it_is_small():
    assert sum(path.stat().st_size for path in SHIPPED.iterdir()) < 15e6


def test_the_anatomical_matrix_holds_what_its_columns_say(head):
    found = head.measurement
    matrix = anatomical_matrix(found)
    column = dict(zip(COLUMNS, matrix.T, strict=True))
    assert matrix.shape == (90, 128)
    assert np.expm1(matrix[:, :90]) == pytest.approx(found.tracts.weights, rel=1e-5)
    assert np.exp(column["volumes"]) == pytest.approx(np.full(90, 13))
    assert np.exp(column["coarsest_spacing"]) == pytest.approx(np.full(90, 3))
    assert column["fa"] == pytest.approx(found.regions.fa)


def test_the_default_is_steady_and_follows_the_scan(head, draw):
    found = draw(head.measurement)
    assert found.probabilities is None and found.spread is None
    assert np.array_equal(found.weights, found.weights.T) and not found.weights.diagonal().any()
    assert np.array_equal(draw(head.measurement, seed=5).weights, found.weights)
    logs = np.log1p([found.weights.ravel(), head.measurement.tracts.weights.ravel()])
    assert np.corrcoef(logs)[0, 1] > 0.93
    assert np.log1p(draw(head.measurement, steps=10).weights.ravel()) == pytest.approx(
        logs[0], abs=0.2
    )


def test_samples_scatter_around_the_default_by_the_spread(head, draw):
    found = draw(head.measurement, steps=10, samples=64, seed=1)
    strong, logs = found.weights > 100, np.log1p(found.samples)
    assert np.median(logs.std(axis=0)[strong] / found.spread[strong]) == pytest.approx(1, abs=0.05)
    offsets = (logs.mean(axis=0) - np.log1p(found.weights))[strong] / found.spread[strong]
    assert np.abs(offsets).mean() < 0.2
    assert np.array_equal(found.samples, found.samples.swapaxes(1, 2))
    assert np.array_equal(
        draw(head.measurement, steps=10, samples=64, seed=1).samples, found.samples
    )


def test_a_cut_callosum_is_not_painted_over(head, draw):
    whole = head.measurement
    tissue = lesions.damaged(whole.tissue, whole.warp, lesions.callosum())
    tracts = track(tissue, whole.warp, aal90(), Settings().seeds)
    before, after = draw(whole).weights, draw(replace(whole, tissue=tissue, tracts=tracts)).weights
    assert after[CROSSING].sum() < 0.25 * before[CROSSING].sum()
    assert after[~CROSSING].sum() > 0.75 * before[~CROSSING].sum()


def test_an_empty_region_gives_finite_weights(head, draw):
    regions, absent = head.measurement.regions, np.arange(90) == 4
    values = {name: np.where(absent, np.nan, getattr(regions, name)) for name in ("fa", "md")}
    regions = replace(regions, volume=regions.volume * ~absent, **values)
    assert np.isfinite(draw(replace(head.measurement, regions=regions)).weights).all()


@pytest.mark.parametrize("options", [{"steps": 7}, {"samples": 1}, {"samples": 10**6}])
def test_unsupported_counts_are_refused(head, draw, options):
    with pytest.raises(InputError, match=f"number of {next(iter(options))}"):
        draw(head.measurement, **options)
