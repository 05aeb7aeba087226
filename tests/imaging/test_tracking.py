"""Tracking through bundles whose connectome is known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectome_runtime.imaging.atlas import Atlas
from connectome_runtime.imaging.device import CPU
from connectome_runtime.imaging.measurement import Warp
from connectome_runtime.imaging.sampling import voxel_points
from connectome_runtime.imaging.streamlines import Tracker
from connectome_runtime.imaging.tensor import from_matrices, outer, with_anisotropy
from connectome_runtime.imaging.tissue import from_tensors
from connectome_runtime.imaging.tracking import track
from connectome_runtime.scan import Grid

GRID = Grid((12, 12, 40), np.array([[0, 0, 2, 0], [0, 2, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1.0]]))
WARP = Warp(GRID, np.eye(4), voxel_points(GRID), 1, 1, 0)


def tissue_of(tensors):
    return from_tensors(
        GRID, tuple(slice(0, n) for n in GRID.shape), np.ones(GRID.shape, bool), tensors
    )


def bundle(first=10, last=30, turn=0.0):
    """4 x 4 voxels of fibres along x, whose second half may be turned by some degrees."""
    fa, fibres = np.zeros(GRID.shape), np.tile([1.0, 0, 0], (*GRID.shape, 1))
    fa[4:8, 4:8, first:last] = 0.7
    fibres[:, :, 20:] = [np.cos(np.radians(turn)), np.sin(np.radians(turn)), 0]
    return tissue_of(with_anisotropy(outer(fibres), fa))


def ends_at(first, last):
    labels = np.zeros(GRID.shape, int)
    labels[:, :, :first], labels[:, :, last:] = 1, 2
    return Atlas(GRID, labels, ("left", "right", "unreached"))


@pytest.mark.parametrize("seeds", [2_000, 20_000])
def test_a_weight_is_the_bundles_volume_whatever_the_seeds(seeds):
    tracts = track(bundle(), WARP, ends_at(10, 30), seeds)
    volume = 4 * 4 * 20 * 8
    np.testing.assert_allclose(
        tracts.weights, [[0, volume, 0], [volume, 0, 0], [0, 0, 0]], rtol=0.03
    )
    assert tracts.mean_length[0, 1] == pytest.approx(42, abs=1)
    assert 0.55 < tracts.mean_fa[0, 1] < 0.7


@pytest.mark.parametrize(
    ("tissue", "atlas", "joined"),
    [
        (bundle(), ends_at(9, 31), True),
        (bundle(), ends_at(6, 30), False),
        (bundle(turn=90), ends_at(10, 30), False),
        (bundle(19, 22), ends_at(19, 22), False),
        (bundle(0, 0), ends_at(10, 30), False),
    ],
    ids=["2 mm short", "8 mm short", "sharp turn", "under 10 mm", "no white matter"],
)
def test_what_counts_as_a_connection(tissue, atlas, joined):
    assert track(tissue, WARP, atlas, 2_000).weights.any() == joined


def test_streamlines_are_those_counted_in_millimetres():
    tracts = track(bundle(), WARP, ends_at(10, 30), 10_000, keep_streamlines=True)
    assert np.mean([len(line) - 1 for line in tracts.streamlines]) == pytest.approx(
        tracts.mean_length[0, 1]
    )
    for line in tracts.streamlines[::500]:
        np.testing.assert_allclose(abs(np.diff(line, axis=0)) - [1, 0, 0], 0, atol=1e-3)
        np.testing.assert_allclose(np.sort(line[[0, -1], 0]), [18, 60], atol=1)


@given(st.integers(0, 1000))
def test_a_step_follows_the_main_eigenvector(seed):
    rng = np.random.default_rng(seed)
    axes = np.linalg.qr(rng.normal(size=(3, 3)))[0]
    values = np.array([rng.uniform(0.2, 0.5), rng.uniform(0.5, 1.0), 1.3]) * 1e-3
    tensors = np.tile(from_matrices(axes * values @ axes.T).astype("f4"), (*GRID.shape, 1))
    (line,) = Tracker(tissue_of(tensors), CPU).streamlines(np.array([[6], [6], [20]], "f4"))
    assert abs((line[1] - line[0]) @ axes[:, 2]) == pytest.approx(1, abs=1e-4)


def test_an_atlas_knows_its_centres():
    expected = [[9, 11, 11], [69, 11, 11], [np.nan] * 3]
    np.testing.assert_allclose(ends_at(10, 30).centres, expected)
