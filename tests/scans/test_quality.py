import json
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from benchmarks.common import shared_tool
from scipy.ndimage import gaussian_filter

from connectome_runtime import Options, read_scan
from connectome_runtime.imaging.measure import Settings, measure
from connectome_runtime.imaging.tensor import rotate
from connectome_runtime.quality.orientation import CHANGES, check_orientation
from connectome_runtime.quality.verdict import assess
from tests.scans.files import agreement, codes, rotation, save, with_noise


def water_phantom(head):
    shape = np.array(head.data.shape[:3])
    ball = np.linalg.norm(np.moveaxis(np.indices(shape), 0, -1) - shape / 2, axis=-1) < 22
    return head.but(data=with_noise(ball[..., None] * 2000 * np.exp(-head.bvals * 2.1e-3), 10))


def with_header_turned(head, *signs):
    """Only the header is wrong: the voxels and the .bvec file stay as they were."""
    return head.but(affine=np.diag([*signs, 1]) @ head.affine, directions=head.directions * signs)


def scaled(head, where, factor):
    data = head.data.copy()
    data[where] *= factor
    return head.but(data=data)


BAD = {
    "noise": (lambda h: h.but(data=with_noise(0 * h.data, 20)), "as in noise"),
    "water": (water_phantom, "like free water"),
    "three slices": (lambda h: h.but(data=h.data[:, :, 25:28]), "slab only 9 mm thick"),
    "b=0 images": (
        lambda h: h.but(data=with_noise(h.data[..., [0] * 13], 10)),
        "series of b=0 images",
    ),
    "upside down": (lambda h: with_header_turned(h, -1, 1, -1), "upside down"),
    "back to front": (lambda h: with_header_turned(h, -1, -1, 1), "back to front"),
    "on its side": (lambda h: h.turned(0, 0, 90), "on its side"),
    "five directions": (lambda h: h.volumes([0, 1, 2, 3, 4, 5, 5]), "unevenly spread"),
    "table in another order": (
        lambda h: h.but(directions=h.directions[[0, *range(12, 0, -1)]]),
        "table belongs to this series",
    ),
    "a dark volume": (lambda h: scaled(h, np.s_[..., 3], 0.3), "slices lost signal"),
    "voxels of the wrong size": (
        lambda h: h.but(affine=np.diag([0.5, 0.5, 0.5, 1]) @ h.affine),
        "mask holds",
    ),
    "flipped y": (lambda h: h.but(directions=h.directions * [1, -1, 1]), "with (x, -y, z)"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_scan_gets_one_line_and_no_matrix(command, head, tmp_path, case):
    spoil, cause = BAD[case]
    done = command(spoil(head).save(tmp_path, "dwi.nii"), "-o", tmp_path)
    (line,) = done.output.splitlines()
    assert done.exit_code == 1
    assert cause in line
    assert json.loads((tmp_path / "result.json").read_text())["qc"]["status"] == "fail"
    left = {path.name for path in tmp_path.iterdir()} - {"qc.png"}
    assert left == {"dwi.nii", "dwi.bval", "dwi.bvec", "result.json"}


def test_a_good_scan_passes(clean):
    assert (clean.status, clean.findings, clean.missing_regions) == ("pass", (), [])


def test_every_flip_and_swap_is_found_in_the_axes_of_the_file(clean):
    tissue, frame = clean.measurement.tissue, rotation(25, -10, 15)
    assert check_orientation(tissue, frame).correction is None
    for change in CHANGES[1:]:
        spoiled = replace(tissue, tensors=rotate(tissue.tensors, frame @ change.T @ frame.T))
        np.testing.assert_array_equal(check_orientation(spoiled, frame).correction, change)


def test_a_permuted_table_is_corrected_on_request(pipeline, head, clean, tmp_path):
    files = head.stored_as("PSR")
    scan = read_scan(files.save(tmp_path, bvecs=files.bvecs[[1, 2, 0]]))
    result = pipeline.process(scan, Options(fix_gradients=True))
    assert result.status == "warn"
    assert "(x, y, z) with (z, x, y)" in result.findings[0].cause
    assert agreement(result.measured, clean.measured) >= 0.99


def test_motion_and_a_dropped_slice_are_measured_and_warned_of(pipeline, head, tmp_path):
    files = scaled(head, np.s_[:, :, 25, 8], 0.3)
    files.data[..., 3] = np.roll(files.data[..., 3], 3, axis=1)  # 9 mm
    result = pipeline.process(read_scan(files.save(tmp_path)))
    assert (result.status, set(codes(result.findings))) == ("warn", {"motion", "dropped_slices"})
    assert result.metrics["motion_max_mm"] == pytest.approx(9, abs=1)
    assert result.metrics["dropped_slices"] == 1


@pytest.mark.parametrize("how", ["cropped", "blanked"])
def test_regions_out_of_view_are_nan_in_every_matrix(
    pipeline, head, head_path, clean, tmp_path, how
):
    cut = int(0.68 * head.data.shape[2])
    files = (
        head.but(data=head.data[:, :, :cut])
        if how == "cropped"
        else scaled(head, np.s_[:, :, cut:], 0)
    )
    result = pipeline.run(files.save(tmp_path), tmp_path / "out", Options(samples=2))
    assert result.status == "warn"
    assert {"Paracentral_Lobule_L", "Supp_Motor_Area_R"} <= set(result.missing_regions)
    assert not [name for name in result.missing_regions if name.startswith(("Temporal", "Thal"))]
    missing = result.verdict.missing
    for name in ("connectome", "measured", "reconstructed", "spread", "mean_fa", "mean_length"):
        unknown = np.isnan(np.loadtxt(tmp_path / "out" / f"{name}.tsv"))
        np.testing.assert_array_equal(
            unknown, (missing[:, None] | missing) & ~np.eye(90, dtype=bool)
        )
    labels, whole = (
        np.asarray(nib.load(folder / "out" / "labels.nii.gz").dataobj)[:, :, :cut]
        for folder in (tmp_path, head_path.parent)
    )
    assert (labels == whole)[whole > 0].mean() > 0.7


def test_a_lone_fa_map_says_where_its_directions_come_from(pipeline, clean, tmp_path):
    tissue = clean.measurement.tissue
    result = pipeline.run(save(tmp_path / "fa.nii", tissue.fa, tissue.grid.affine), tmp_path)
    assert codes(result.findings) == ["population_directions"]
    assert result.record["input"]["directions"] == "population"
    assert not {"measured.tsv", "mean_fa.tsv"} & {path.name for path in tmp_path.iterdir()}
    assert agreement(np.loadtxt(tmp_path / "connectome.tsv"), clean.connectome) > 0.7


def test_another_image_with_the_values_of_fa_fails(pipeline, clean, tmp_path):
    tissue = clean.measurement.tissue
    blobs = gaussian_filter(np.random.default_rng(0).normal(size=tissue.grid.shape), 2)
    path = save(
        tmp_path / "other.nii", (np.abs(blobs) / blobs.max() * tissue.mask), tissue.grid.affine
    )
    assert codes(pipeline.process(read_scan(path)).verdict.failures)[0] == "not_fa"


@pytest.mark.parametrize(
    "name", ["canon60_pa", "ds000114_sub01", "siemens_b15_2mm", "siemens_dti_ortho", "uih_b_pa"]
)
def test_the_hardest_real_scans_go_through_even_when_degraded(shared, tmp_path, name):
    """benchmarks/quality.py runs all the others."""
    shared_tool("degrade").degrade(shared / "scans" / name, tmp_path)
    for folder in (shared / "scans" / name, tmp_path):
        scan = read_scan(folder / "dwi.nii.gz")
        verdict = assess(scan, measure(scan, settings=Settings(seeds=100)), scan.frame)
        assert not verdict.failures
        if name == "canon60_pa":
            assert "clipped_regions" in codes(verdict.findings)
        assert verdict.missing.any() == (name == "uih_b_pa")


@pytest.mark.parametrize(
    "path", ["papaya/fa.nii.gz", "unravel/fa.nii.gz", "niimath_tensor/tensor.nii.gz"]
)
def test_real_maps_are_read_in_the_right_axes(pipeline, shared, path):
    options = Options(tensor_order="fsl" if "tensor" in path else None)
    result = pipeline.process(read_scan(shared / "scans" / path, options))
    assert result.status != "fail"
    assert result.metrics["fibre_coherence"] > 0.2
