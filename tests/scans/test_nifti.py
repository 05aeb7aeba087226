import gzip
import subprocess
import sys
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from connectome_runtime import InputError, Options, read_scan
from connectome_runtime.io import volumes
from connectome_runtime.io.nifti import open_image, read_volume, write_volume
from tests.scans.files import codes, patch_header, restored, save, small_series

SERIES = small_series()
STORAGE_ORDERS = [o for axes in permutations(["RL", "AP", "SI"]) for o in product(*axes)]


def voxels(scan):
    return np.stack(list(scan.content.volumes), axis=-1)


@given(st.sampled_from(STORAGE_ORDERS), st.tuples(*[st.floats(-25, 25)] * 3))
def test_storage_order_changes_nothing(tmp_path_factory, order, degrees):
    original = SERIES.turned(*degrees)
    scan = read_scan(original.stored_as(order).save(tmp_path_factory.mktemp("order")))
    data, affine = restored(original.data, original.affine, "SAR")
    np.testing.assert_array_equal(voxels(scan), data)
    np.testing.assert_allclose(scan.grid.affine, affine, atol=1e-4)
    np.testing.assert_allclose(scan.content.directions, original.directions, atol=1e-5)


@given(st.sampled_from(STORAGE_ORDERS), st.tuples(*[st.floats(-180, 180)] * 3))
def test_a_volume_is_written_back_as_it_was_stored(tmp_path_factory, order, degrees):
    folder, files = tmp_path_factory.mktemp("back"), SERIES.stored_as(order).turned(*degrees)
    image = open_image(save(folder / "in.nii", files.data[..., 0], files.affine))
    write_volume(folder / "out.nii.gz", image.read(), image.layout)
    written = nib.load(folder / "out.nii.gz")
    np.testing.assert_array_equal(written.get_fdata(), files.data[..., 0])
    np.testing.assert_allclose(written.get_sform(), files.affine, atol=1e-4)
    np.testing.assert_allclose(written.get_qform(), files.affine, atol=1e-2)


@pytest.mark.parametrize(
    ("codes_", "expected"), [("LAS", [-1, 0, 1]), ("RAS", [-1, 0, 1]), ("PSR", [-1, 0, 0])]
)
def test_a_bvec_is_read_by_the_rule_of_fsl(tmp_path, codes_, expected):
    """The same numbers mean the same in LAS and RAS. In PSR, z is the third axis: right."""
    bvecs = SERIES.bvecs
    bvecs[:, 1] = [0, 0, -1] if codes_ == "PSR" else np.array([1, 0, 1]) / np.sqrt(2)
    scan = read_scan(SERIES.stored_as(codes_).save(tmp_path, bvecs=bvecs))
    np.testing.assert_allclose(
        scan.content.directions[1], expected / np.linalg.norm(expected), atol=1e-5
    )


@pytest.mark.parametrize("name", ["dwi.nii", "dwi.nii.gz"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.int32, np.float32, np.float64])
def test_types_and_scaling_agree_with_nibabel(tmp_path, name, kind, dtype):
    path = SERIES.but(data=SERIES.data * 0.37 + 11).save(tmp_path, name, kind, dtype)
    np.testing.assert_allclose(
        voxels(read_scan(path)), nib.load(path).get_fdata().transpose(2, 1, 0, 3), rtol=1e-5
    )


def test_big_endian_with_an_extension_in_several_gzip_members(tmp_path):
    image = nib.Nifti1Image(SERIES.data, SERIES.affine, nib.Nifti1Header(endianness=">"))
    image.header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"x" * 1000))
    content = image.to_bytes()
    (tmp_path / "a.nii.gz").write_bytes(
        gzip.compress(content[:3000]) + gzip.compress(content[3000:])
    )
    np.testing.assert_array_equal(
        read_volume(tmp_path / "a.nii.gz")[1], SERIES.data.transpose(2, 1, 0, 3)
    )


def test_values_that_are_not_finite_become_zero(tmp_path):
    data = np.ones((3, 3, 3))
    data[0, 0] = np.nan, np.inf, 1e300
    assert read_volume(save(tmp_path / "a.nii", data, np.eye(4)))[1].sum() == 24


def test_sform_comes_before_qform(tmp_path):
    path = patch_header(SERIES.save(tmp_path, "dwi.nii"), qform_code=1, qoffset_x=16)
    scan = read_scan(path)
    assert (scan.layout.affine[0, 3], codes(scan.findings)) == (-4, ["sform_qform"])
    for unusable in ({"srow_x": 0}, {"sform_code": 0}):
        scan = read_scan(patch_header(path, **unusable))
        assert (scan.layout.affine[0, 3], scan.findings) == (16, ())


def test_metres_become_millimetres(tmp_path):
    files = SERIES.but(affine=np.diag([1e-3, 1e-3, 1e-3, 1]) @ SERIES.affine)
    scan = read_scan(patch_header(files.save(tmp_path, "dwi.nii"), xyzt_units=1))
    np.testing.assert_allclose(scan.layout.affine, SERIES.affine, atol=1e-5)


def test_a_series_too_large_to_hold_is_streamed(tmp_path, monkeypatch):
    path = (
        SERIES.plus(SERIES.data[..., 1], 3000, (1, 0, 0)).volumes(np.r_[0, 13, 1:13]).save(tmp_path)
    )
    monkeypatch.setattr(volumes, "MEMORY_BUDGET", 0)
    scan = read_scan(path)
    for _ in range(2):
        np.testing.assert_array_equal(voxels(scan), SERIES.data.transpose(2, 1, 0, 3))
    path.unlink()
    with pytest.raises(FileNotFoundError):
        voxels(scan)


def test_a_released_series_is_read_again(tmp_path):
    scan = read_scan(SERIES.save(tmp_path))
    scan.content.volumes.release_after(passes=1)
    SERIES.but(data=2 * SERIES.data).save(tmp_path)
    assert [voxels(scan).max() / SERIES.data.max() for _ in range(2)] == [1, 2]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"sform_code": 0}, "left and right are unknown"),
        ({"srow_y": np.nan}, "left and right are unknown"),
        ({"dim": [4, 5, 6, 70, 13, 1, 1, 1]}, "holds less than the 5 x 6 x 70 x 13"),
        ({"dim": [4, 5, 6, 2, 13, 1, 1, 1]}, "holds more than the 5 x 6 x 2 x 13"),
        ({"dim": [4, 5, 6, 3000, 13, 1, 1, 1]}, "limit is 1024 voxels along an axis"),
        ({"dim": [4, 5, 6, 7, 30000, 1, 1, 1]}, "limit is 2048 volumes"),
        ({"dim": [4, 390, 390, 390, 2000, 1, 1, 1]}, "limit is 32 GiB"),
        ({"dim": [4, 5, -6, 7, 13, 1, 1, 1]}, "5 x -6 x 7"),
        ({"dim": [2, 5, 6, 1, 1, 1, 1, 1]}, "3D or 4D"),
        ({"datatype": 32}, "complex64"),
        ({"datatype": 77}, "header is damaged"),
        ({"vox_offset": 1e12}, "puts the voxels at byte"),
        ({"vox_offset": np.nan}, "header is damaged"),
        ({"xyzt_units": 1}, "check the header's units"),
        ({"magic": b"ni1"}, "not a NIfTI file"),
    ],
)
def test_a_bad_header_is_refused_by_its_cause(tmp_path, fields, cause):
    with pytest.raises(InputError, match=cause):
        read_scan(patch_header(SERIES.save(tmp_path, "dwi.nii"), **fields))


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "empty"),
        (lambda content: content[:30], "truncated"),
        (lambda content: content[: len(content) // 2], "truncated"),
        (lambda content: content[:-4], "truncated"),
        (lambda content: content[:-8] + bytes(4) + content[-4:], "damaged"),
        (lambda content: b"<html>Not found</html>" * 40, "not a NIfTI file"),
        (lambda content: bytes(128) + b"DICM" + bytes(500), "one DICOM file"),
        (lambda content: b"PK\x03\x04" + bytes(600), "zip archive"),
    ],
)
def test_a_damaged_file_is_refused_by_its_cause(tmp_path, damage, cause):
    path = SERIES.save(tmp_path)
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        read_scan(path)


def test_an_hcp_scan_is_within_the_limits(tmp_path):
    path = patch_header(SERIES.save(tmp_path, "dwi.nii"), dim=[4, 145, 174, 145, 288, 1, 1, 1])
    with path.open("r+b") as file:
        file.truncate(352 + 145 * 174 * 145 * 288 * 4)  # sparse
    assert open_image(path).count == 288
    path.unlink()


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's resource limits")
def test_lies_about_size_are_refused_under_a_cap_on_memory_and_time(tmp_path):
    honest = SERIES.save(tmp_path, "dwi.nii").read_bytes()
    lying = patch_header(tmp_path / "dwi.nii", dim=[4, 300, 300, 300, 13, 1, 1, 1]).read_bytes()
    contents = [
        gzip.compress(lying),  # claims 1.4 GB
        gzip.compress(lying + np.random.default_rng(0).bytes(2 << 20), 1),  # and could hold it
        gzip.compress(honest) + gzip.compress(bytes(16 << 20)) * 2000,  # unpacks to 32 GB
    ]
    for n, content in enumerate(contents):
        (tmp_path / f"{n}.nii.gz").write_bytes(content)
    script = """
import resource
from connectome_runtime import InputError, Options, read_scan
with open("/proc/self/statm") as file:
    cap = int(file.read().split()[0]) * resource.getpagesize() + (500 << 20)
resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
resource.setrlimit(resource.RLIMIT_CPU, (10, 10))
for n in range(3):
    try:
        for volume in read_scan(f"{n}.nii.gz", Options("dwi.bval", "dwi.bvec")).content.volumes:
            pass
    except InputError as error:
        print(error.cause.split()[3])
"""
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout.split() == ["less", "less", "more"], done.stderr


def test_a_mask_may_be_stored_in_another_order(tmp_path):
    mask = (SERIES.data[..., 0] > 1000).astype(np.uint8)
    path = save(tmp_path / "mask.nii.gz", *restored(mask * 255, SERIES.affine, "PIL"))
    scan = read_scan(SERIES.save(tmp_path), Options(mask=path))
    np.testing.assert_array_equal(scan.mask, mask.T)


@pytest.mark.parametrize(
    ("mask", "shift", "cause"),
    [
        (np.ones((5, 6, 8)), 0, "mask is 5 x 6 x 8"),
        (np.ones((5, 6, 7)), 20, "20 mm from the scan"),
        (np.zeros((5, 6, 7)), 0, "empty"),
    ],
)
def test_a_mask_of_something_else_is_refused(tmp_path, mask, shift, cause):
    affine = nib.affines.from_matvec(np.eye(3), [shift, 0, 0]) @ SERIES.affine
    with pytest.raises(InputError, match=cause):
        read_scan(SERIES.save(tmp_path), Options(mask=save(tmp_path / "m.nii", mask, affine)))
