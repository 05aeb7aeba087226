import numpy as np
import pytest

from connectome_runtime.imaging.sampling import sample, voxel_points
from connectome_runtime.imaging.tensor import design_matrix, outer, with_anisotropy
from connectome_runtime.io.scans import read_scan
from connectome_runtime.quality.verdict import assess
from connectome_runtime.scan import Grid
from connectome_runtime.simulation import heads, lesions
from connectome_runtime.simulation.demo import write_series
from connectome_runtime.simulation.scanner import Protocol, acquire, even_directions, hurried

GRID = Grid((20, 6, 6), np.array([[0, 0, 2, 0], [0, 2, 0, 0], [2, 0, 0, 0], [0, 0, 0, 1.0]]))
TENSOR = with_anisotropy(outer(np.array([[0.6, 0, 0.8]])), np.array([0.7]))[0]


def uniform_scan(protocol):
    tensors, mask = np.broadcast_to(TENSOR, (*GRID.shape, 6)), np.ones(GRID.shape, bool)
    return acquire(GRID, tensors, mask, protocol, np.random.default_rng(0))


def test_the_signal_gives_the_tensor_back():
    series = uniform_scan(Protocol(directions=6, noise=0)).content
    signal = np.array(series.volumes)[:, 5, 3, 3]
    design = design_matrix(series.bvals, series.directions)[1:]
    assert np.linalg.solve(design, -np.log(signal[1:] / signal[0])) == pytest.approx(
        TENSOR, abs=1e-8
    )


def test_six_directions_are_about_as_well_spread_as_an_icosahedron():
    directions = even_directions(6, np.random.default_rng(0))
    assert np.abs(np.triu(directions @ directions.T, 1)).max() < 0.5  # 0.447 at best


@pytest.mark.parametrize(("cut", "lowest"), [(8, 1), (-8, 9)])
def test_thick_slices_and_a_short_slab(cut, lowest):
    grid = uniform_scan(Protocol(slice_mm=4, cut_mm=cut)).grid
    assert grid.shape == (8, 6, 6) and voxel_points(grid)[2].min() == pytest.approx(lowest)


def test_a_hurried_copy_keeps_each_volume_with_its_direction():
    scan = uniform_scan(Protocol(noise=0))
    poor = hurried(scan, scan.content, Protocol(6, noise=0.05), np.random.default_rng(0)).content
    clean = 1000 * np.exp(-design_matrix(poor.bvals, poor.directions) @ TENSOR)
    errors = np.array(poor.volumes) - clean[:, None, None, None]
    assert poor.weighted.tolist() == [False] + [True] * 6
    assert errors.std() == pytest.approx(0.05 * clean[1:].mean(), rel=0.15)


def test_a_mirrored_head_has_the_mirrored_tensor_at_the_mirrored_place(head):
    tissue, point = head.measurement.tissue, np.array([[25.0], [-10], [25]])
    mirror = heads.mirrored(tissue)
    here = sample(np.moveaxis(tissue.tensors, -1, 0), tissue.grid, point)[:, 0]
    there = sample(np.moveaxis(mirror.tensors, -1, 0), mirror.grid, point * [[-1], [1], [1]])[:, 0]
    assert there == pytest.approx(here * [1, -1, -1, 1, 1, 1], abs=1e-8)


def test_a_lesion_removes_anisotropy_there_and_nothing_else(head):
    tissue, warp = head.measurement.tissue, head.measurement.warp
    lesion = lesions.ball(np.array([25, -10, 25]), 12)
    inside = lesions.loss_on(tissue.grid, warp, lesion) > 0
    damaged = lesions.damaged(tissue, warp, lesion)
    assert tissue.fa[inside].mean() > 0.3 and damaged.fa[inside].max() < 0.01
    assert np.array_equal(damaged.fa[~inside], tissue.fa[~inside])
    assert np.allclose(damaged.md, tissue.md)


def test_the_demo_passes_every_check_and_survives_being_saved(head, tmp_path):
    assert assess(head.scan, head.measurement, np.eye(3)).findings == ()
    saved, series = read_scan(write_series(head.scan, tmp_path)).content, head.scan.content
    assert saved.directions == pytest.approx(series.directions, abs=1e-5)
    assert np.abs(np.array(list(saved.volumes)) - series.volumes).max() <= 0.5
