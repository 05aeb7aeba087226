import numpy as np
import pytest

from connectome_runtime import InputError, Options, read_scan
from tests.scans.files import bvec_axes, codes, save, small_series

TENSOR = np.array([[11, 1.5, -1], [1.5, 8, 2], [-1, 2, 7]]) * 1e-4  # in RAS+
ORDERS = {
    "fsl": ([0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2]),
    "mrtrix": ([0, 1, 2, 0, 0, 1], [0, 1, 2, 1, 2, 2]),
    "dipy": np.tril_indices(3),
    "ants": np.tril_indices(3),
}
AFFINES = [
    small_series().stored_as(order).turned(20, -10, 5).affine for order in ("RAS", "LAS", "PSR")
]
FA = np.random.default_rng(0).beta(2, 5, (5, 6, 7)).astype(np.float32)


def tensor_volumes(order, affine):
    voxel_axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    axes = {"mrtrix": np.eye(3), "ants": voxel_axes}.get(order, bvec_axes(affine))
    return np.tile((axes.T @ TENSOR @ axes)[ORDERS[order]], (5, 6, 7, 1))


def assert_is_the_tensor(scan):
    np.testing.assert_allclose(scan.content.tensors[1, 2, 3], TENSOR[ORDERS["fsl"]], atol=1e-8)


@pytest.mark.parametrize("affine", AFFINES)
@pytest.mark.parametrize("order", ORDERS)
def test_each_tools_tensor_comes_to_the_same_world_tensor(tmp_path, order, affine):
    path = save(tmp_path / "dt.nii.gz", tensor_volumes(order, affine), affine)
    assert_is_the_tensor(read_scan(path, Options(tensor_order=order)))


@pytest.mark.parametrize(("order", "frame"), [("ants", None), ("dipy", "fsl")])
def test_a_5d_tensor_needs_no_stated_order(tmp_path, order, frame):
    data = tensor_volumes(order, AFFINES[0])[..., None, :]
    scan = read_scan(save(tmp_path / "dt.nii", data, AFFINES[0], intent=1005), Options(frame=frame))
    assert_is_the_tensor(scan)
    assert "xx xy yy xz yz zz" in scan.findings[0].cause


@pytest.mark.parametrize("unit", [1e3, 1e-6])
def test_other_units_of_diffusivity_are_converted(tmp_path, unit):
    path = save(tmp_path / "dt.nii", unit * tensor_volumes("fsl", AFFINES[1]), AFFINES[1])
    scan = read_scan(path, Options(tensor_order="fsl"))
    assert_is_the_tensor(scan)
    assert "tensor_units" in codes(scan.findings)


@pytest.mark.parametrize(
    ("order", "cause"), [(None, "give --tensor-order"), ("fsl", "fit --tensor-order mrtrix")]
)
def test_an_unstated_or_wrong_order_is_refused(tmp_path, order, cause):
    path = save(tmp_path / "dt.nii", np.tile([7, 8, 9, 1, 0, -1], (5, 6, 7, 1)) * 1e-4, AFFINES[1])
    with pytest.raises(InputError, match=cause):
        read_scan(path, Options(tensor_order=order))


@pytest.mark.parametrize("affine", AFFINES)
def test_v1_is_found_beside_fa_and_brought_to_unit_length_in_world_axes(tmp_path, affine):
    direction = np.array([2, 3, 6]) / 7
    save(
        tmp_path / "dti_V1.nii.gz",
        np.tile(0.4 * direction @ bvec_axes(affine), (5, 6, 7, 1)),
        affine,
    )
    scan = read_scan(save(tmp_path / "dti_FA.nii.gz", FA[..., None], affine))
    np.testing.assert_allclose(scan.content.v1[1, 2, 3], direction, atol=1e-6)


def test_a_colour_map_is_no_v1(tmp_path):
    v1 = save(tmp_path / "rgb.nii", np.stack([FA] * 3, axis=-1), AFFINES[0])
    with pytest.raises(InputError, match="colour map"):
        read_scan(save(tmp_path / "fa.nii", FA, AFFINES[0]), Options(v1=v1))


def test_fa_is_clipped_to_one(tmp_path):
    fa = FA.copy()
    fa[0, 0, 0] = 1.22
    assert read_scan(save(tmp_path / "fa.nii", fa, AFFINES[0])).content.fa.max() == 1


@pytest.mark.parametrize(
    "image",
    [FA * 900, FA * 3e-3, FA - 0.5, 1.0 * (FA > 0.3), FA * 0, 0.9 - FA],
    ids=["t1", "md", "signed", "mask", "zeros", "t1 from 0 to 1"],
)
def test_other_3d_images_are_not_taken_for_fa(tmp_path, image):
    with pytest.raises(InputError, match="not an FA map"):
        read_scan(save(tmp_path / "fa.nii", image, AFFINES[0]))


def test_an_option_for_another_kind_of_image_is_not_ignored(tmp_path):
    with pytest.raises(InputError, match="--bval does not apply to an image of one volume"):
        read_scan(save(tmp_path / "fa.nii", FA, AFFINES[0]), Options(bval=tmp_path / "b"))
