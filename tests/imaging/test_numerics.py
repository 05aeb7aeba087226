"""The building blocks, against SciPy and closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from connectome_runtime.imaging import tensor
from connectome_runtime.imaging.chance import uniform_at
from connectome_runtime.imaging.device import CPU
from connectome_runtime.imaging.filters import dilate, erode, smooth
from connectome_runtime.imaging.fit import TensorFit
from connectome_runtime.imaging.sampling import apply, resample, respaced, sample, voxel_points
from connectome_runtime.scan import Grid

shapes = st.tuples(*[st.integers(2, 12)] * 3)
seeds = st.integers(0, 1000)


def oblique(shape, rng):
    affine = np.eye(4)
    affine[:3, :3] = Rotation.random(random_state=rng).as_matrix() * rng.uniform(1, 4, 3)
    affine[:3, 3] = rng.normal(0, 20, 3)
    return Grid(shape, affine)


def test_smoothing_is_gaussian_and_keeps_a_constant_up_to_the_edge():
    volume, sigma = np.random.default_rng(0).random((20, 21, 22)), np.array([0.8, 1.2, 2.0])
    expected, inner = ndimage.gaussian_filter(volume, sigma, truncate=2.5), (slice(5, -5),) * 3
    np.testing.assert_allclose(smooth(volume, sigma)[inner], expected[inner], atol=1e-5)
    constants = np.arange(3.0).reshape(3, 1, 1, 1) * np.ones((3, 4, 5))
    np.testing.assert_allclose(smooth(constants, 2.0), constants, atol=1e-5)


@given(shapes, seeds)
def test_dilation_and_erosion_follow_euclidean_distance(shape, seed):
    rng = np.random.default_rng(seed)
    mask, spacing = rng.random(shape) < 0.03, rng.uniform(1, 4, 3)
    mask.flat[0] = True
    near = ndimage.distance_transform_edt(~mask, spacing) <= 5.005
    np.testing.assert_array_equal(dilate(mask, 5, spacing), near)
    np.testing.assert_array_equal(erode(~mask, 5, spacing), ~near)


@given(shapes, seeds)
def test_sampling_is_trilinear_and_holds_the_edge(shape, seed):
    rng = np.random.default_rng(seed)
    grid, volume, voxels = oblique(shape, rng), rng.random(shape), rng.uniform(-2, 14, (3, 50))
    expected = ndimage.map_coordinates(volume, voxels, order=1, mode="nearest")
    np.testing.assert_allclose(
        sample(volume, grid, apply(grid.affine, voxels)), expected, atol=1e-4
    )


def test_resampling_keeps_world_positions():
    grid = oblique((9, 10, 11), np.random.default_rng(1))
    coarse, inner = respaced(grid, 5.0), np.s_[:, 1:-1, 1:-1, 1:-1]
    found = resample(voxel_points(grid), grid, coarse)
    np.testing.assert_allclose(found[inner], voxel_points(coarse)[inner], atol=1e-3)


def test_a_place_keeps_its_random_number():
    numbers = uniform_at(np.arange(100_000))
    np.testing.assert_array_equal(uniform_at(np.array([7, 99])), numbers[[7, 99]])
    np.testing.assert_allclose(np.histogram(numbers, 10, (0, 1))[0], 10_000, rtol=0.05)
    for other in (np.roll(numbers, 1), uniform_at(np.arange(100_000), 1)):
        assert abs(np.corrcoef(numbers, other)[0, 1]) < 0.02


@given(seeds)
def test_tensor_measures_match_the_eigenvalues(seed):
    rng = np.random.default_rng(seed)
    values, axes = (
        np.sort(rng.uniform(1e-4, 2e-3, 3)),
        Rotation.random(random_state=rng).as_matrix(),
    )
    found = tensor.rotate(tensor.from_matrices(np.diag(values)), axes)
    fa = np.sqrt(1.5) * np.linalg.norm(values - values.mean()) / np.linalg.norm(values)
    assert tensor.fractional_anisotropy(found) == pytest.approx(fa)
    assert abs(tensor.principal_direction(found) @ axes[:, 2]) == pytest.approx(1)
    changed = tensor.with_anisotropy(found[None], np.array([0.5]), 1e-3)
    assert tensor.fractional_anisotropy(changed) == pytest.approx(0.5, abs=1e-5)
    assert tensor.mean_diffusivity(changed) == pytest.approx(1e-3)


def test_a_voxel_without_a_tensor_has_no_anisotropy():
    assert tensor.fractional_anisotropy(np.zeros(6, np.float32)) == 0


def test_the_fit_recovers_a_tensor_its_noise_and_a_dropped_slice():
    rng, grid = np.random.default_rng(0), Grid((10, 12, 12), np.diag([2.0, 2, 2, 1]))
    truth = np.array([1.2, 0.2, -0.1, 0.6, 0.15, 0.4]) * 1e-3
    directions = Rotation.random(31, random_state=rng).apply([0, 0, 1])
    bvals = np.array([0] + [700, 1000] * 15)
    signal = 500 * np.exp(-bvals * np.sum(directions @ tensor.as_matrices(truth) * directions, 1))
    volumes = (signal[:, None, None, None] + rng.normal(0, 5, (31, *grid.shape))).astype("f4")
    volumes[9, 4] *= 0.5
    everywhere = np.ones(grid.shape, bool)
    fit = TensorFit(volumes[1:].mean(axis=0), everywhere, grid, CPU)
    for part in (slice(0, 20), slice(20, 31)):
        still = np.tile(np.eye(4), (len(bvals[part]), 1, 1))
        fit.add(volumes[part], still, bvals[part], directions[part])
    np.testing.assert_allclose(np.median(fit.tensors(), axis=(0, 1, 2)), truth, atol=5e-6)
    assert fit.snr(everywhere) == pytest.approx(100, rel=0.2)
    residuals = fit.slice_residuals()[0]
    assert np.unravel_index(residuals.argmin(), residuals.shape) == (9, 4)
