"""Whole stages on simulated heads with a known answer, and on real scans."""

from dataclasses import replace

import numpy as np
import pytest
from benchmarks.common import shared_tool
from scipy.spatial.transform import Rotation

from connectome_runtime.errors import InputError
from connectome_runtime.imaging.atlas import aal90, template
from connectome_runtime.imaging.filters import dilate, erode
from connectome_runtime.imaging.mask import brain_mask, filled
from connectome_runtime.imaging.measure import measure
from connectome_runtime.imaging.motion import corrected_directions
from connectome_runtime.imaging.regions import parcellate, to_scan
from connectome_runtime.imaging.registration import register
from connectome_runtime.imaging.sampling import apply, resample, respaced, sample, voxel_points
from connectome_runtime.imaging.tissue import prepare
from connectome_runtime.io.scans import read_scan
from connectome_runtime.scan import FaMap, Grid, Scan
from connectome_runtime.simulation.demo import demo_head, demo_scan


def rigid(degrees, shift):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_rotvec(degrees, degrees=True).as_matrix(), shift
    return matrix


def distance(a, b):
    return np.linalg.norm(a - b, axis=0).mean()


def test_the_mask_survives_a_tenfold_coil_bias_and_leaves_out_the_scalp():
    rng = np.random.default_rng(0)
    grid, _, brain = demo_head(3.0, rng)
    scalp = dilate(brain, 13, grid.spacing) & ~dilate(brain, 8, grid.spacing)
    bias = 10 ** (voxel_points(grid)[2] / 130)
    weighted = abs(bias * (brain + 0.5 * scalp) + rng.normal(0, 0.02, grid.shape)).astype("f4")
    mask = brain_mask(weighted, 2 * weighted, grid)
    assert mask[erode(brain, 1)].mean() > 0.98
    assert mask[scalp].mean() < 0.02


def test_an_empty_image_has_no_brain():
    blank = np.zeros((20, 20, 20), "f4")
    with pytest.raises(InputError, match="no brain"):
        brain_mask(blank, blank, Grid(blank.shape, np.diag([3.0, 3, 3, 1])))


def test_motion_and_eddy_currents_are_undone():
    scan = demo_scan()
    volumes, eddy = list(scan.content.volumes), np.eye(4)
    eddy[1] = [0.03, 1.03, 0, 1.5]
    moves = {0: rigid([2, 0, -2], [2, 1, -2]), 4: rigid([0, 5, 4], [-4, 3, 2]), 7: eddy}
    for index, move in moves.items():
        moved = Grid(scan.grid.shape, move @ scan.grid.affine)
        volumes[index] = resample(volumes[index], moved, scan.grid)
    tissue, before = prepare(scan)
    _, after = prepare(replace(scan, content=replace(scan.content, volumes=volumes)))
    points = voxel_points(tissue.grid)[:, tissue.mask]
    frame = np.linalg.solve(after.motion[1], before.motion[1])
    for index, move in moves.items():
        expected = apply(move @ before.motion[index], points)
        assert distance(apply(after.motion[index] @ frame, points), expected) < 0.6


def test_a_series_that_is_already_aligned_and_stripped_stays_put():
    scan = demo_scan(4.0, 8)
    brain = scan.content.volumes[0] > 300
    stripped = [volume * brain for volume in scan.content.volumes]
    tissue, found = prepare(replace(scan, content=replace(scan.content, volumes=stripped)))
    points = voxel_points(tissue.grid)[:, tissue.mask]
    assert max(distance(apply(move, points), points) for move in found.motion) < 1


def test_gradients_turn_with_the_head():
    # The head's x axis came to lie along the scanner's y, so it felt a y gradient along its x.
    felt = corrected_directions(np.array([[0, 1.0, 0]]), rigid([0, 0, 90], 0)[None])
    np.testing.assert_allclose(felt, [[1, 0, 0]], atol=1e-12)


@pytest.fixture(scope="module")
def warped_template():
    """The template as a smaller, tilted, rippled head, with the true map and the found one."""
    source, fa = template()
    grid = respaced(source, 2.5)
    true = apply(rigid([20, 0, 5], [3, -5, 4]) @ np.diag([1.1, 1.12, 1.15, 1]), voxel_points(grid))
    true += 3 * np.sin(np.roll(true, 1, axis=0) / 20)
    found = sample(fa, source, true)
    tissue, _ = prepare(Scan(grid, FaMap(found), mask=filled(found > 0.04)))
    return tissue, true[:, *tissue.box][:, tissue.mask], register(tissue)


def test_registration_recovers_a_known_warp(warped_template):
    tissue, true, warp = warped_template
    here = voxel_points(tissue.grid)[:, tissue.mask]
    assert distance(apply(warp.affine, here), true) > 2.5
    assert distance(sample(warp.points, warp.grid, here), true) < 1.5
    assert distance(to_scan(warp, sample(warp.points, warp.grid, here)), here) < 0.1
    assert warp.fit > warp.affine_fit
    assert warp.folding == 0


def test_left_is_left_and_coverage_follows_the_field_of_view(warped_template):
    tissue, _, warp = warped_template
    names, (depth, *plane) = aal90().names, tissue.grid.shape
    regions = parcellate(tissue, warp, aal90(), Grid((depth // 2, *plane), tissue.grid.affine))
    x = voxel_points(tissue.grid)[0]
    assert x[regions.labels == 1 + names.index("Insula_L")].mean() < -20
    assert x[regions.labels == 1 + names.index("Insula_R")].mean() > 20
    assert regions.coverage[names.index("Paracentral_Lobule_L")] == 0
    assert regions.coverage[names.index("Fusiform_L")] > 0.9


@pytest.mark.parametrize("name", ["philips_blr", "toshiba_sag30", "siemens_dti_ortho"])
def test_real_scans_agree_with_the_reference(shared, name):
    score, folder = shared_tool("score"), shared / "scans" / name
    person = next(row["person"] for row in score.manifest() if row["scan"] == name)
    found = np.log1p(measure(read_scan(folder / "dwi.nii.gz")).tracts.weights[score.UPPER])
    reference = score.edges(folder / "reference" / "connectome.tsv")
    assert score.correlation(found, reference) > 0.92
    assert score.skill(found, reference, score.population_mean(person)) > 0.55
