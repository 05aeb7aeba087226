"""One scan, saved in each way that people have it, gives one connectome."""

import gzip
import shutil
import subprocess
import zipfile

import nibabel as nib
import numpy as np
import pydicom
import pytest

from connectome_runtime import InputError, Options, read_scan
from connectome_runtime.imaging.tensor import as_matrices, design_matrix
from connectome_runtime.io.dicom import NoDiffusionSeries
from tests.scans.files import agreement, bvec_axes, restored, save

DICOM = ("canon60_pa", "philips_vu", "siemens_decub_hfs")


def assert_same(result, expected):
    assert result.status != "fail"
    assert agreement(result.measured, expected.measured) >= 0.99
    assert agreement(result.connectome, expected.connectome) >= 0.99


def with_trace_and_high_shell(head):
    files = head.plus(np.exp(np.log(head.data[..., 1:] + 1).mean(axis=-1)), 1000)
    for n in range(1, 7):
        files = files.plus(0.3 * head.data[..., n], 3000, head.directions[n])
    return files


FORMS = {
    "sagittal": lambda head, folder: head.stored_as("PSR").save(folder),
    "oblique": lambda head, folder: head.stored_as("LPS").turned(20, -8, 10).save(folder),
    "scaled NIfTI-2": lambda head, folder: head.but(data=head.data * 1e-5).save(
        folder, "dwi.nii", nib.Nifti2Image, np.int16
    ),
    "b=60 in the middle": lambda head, folder: (
        head.but(bvals=head.bvals.clip(60)).volumes(np.roll(range(13), 5)).save(folder)
    ),
    "rounded rows": lambda head, folder: head.save(folder, bvecs=head.bvecs.T.round(3)),
    "trace and a high shell": lambda head, folder: with_trace_and_high_shell(head).save(folder),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_series(pipeline, head, clean, tmp_path, form):
    assert_same(pipeline.process(read_scan(FORMS[form](head, tmp_path))), clean)


@pytest.fixture(scope="module")
def fitted(clean):
    """The series' own tensors [i, j, k, 3, 3] in the axes of a .bvec, stored as LAS."""
    tissue = clean.measurement.tissue
    whole = np.zeros((*clean.layout.grid.shape, 6), np.float32)
    whole[tissue.box] = tissue.tensors * tissue.mask[..., None]
    tensors, affine = restored(as_matrices(whole), clean.layout.grid.affine, "LAS")
    return bvec_axes(affine).T @ tensors @ bvec_axes(affine), affine


def test_its_tensors(pipeline, clean, fitted, tmp_path):
    tensors, affine = fitted
    path = save(tmp_path / "dt.nii", tensors[..., *np.triu_indices(3)], affine)
    assert_same(pipeline.process(read_scan(path, Options(tensor_order="fsl"))), clean)


def test_its_fa_and_v1(pipeline, clean, fitted, tmp_path):
    (values, vectors), affine = np.linalg.eigh(fitted[0]), fitted[1]
    fa = np.sqrt(4.5 * values.var(axis=-1) / (values**2).sum(axis=-1).clip(1e-30))
    save(tmp_path / "v1.nii", vectors[..., -1], affine)
    result = pipeline.process(read_scan(save(tmp_path / "fa.nii", fa, affine)))
    # FA and V1 leave out the second axis, which steers tracking between voxels.
    assert agreement(result.measured, clean.measured) > 0.9
    assert result.provenance["input"]["kind"] == "fa_v1"


@pytest.mark.skipif(not shutil.which("dwi2tensor"), reason="needs MRtrix3")
def test_files_written_by_mrtrix(head, tmp_path):
    """Another tool's reading of an oblique, right-handed scan agrees with ours."""
    files = head.but(data=head.data[20:30, 20:30, 20:30]).turned(20, -15, 25)
    path = files.save(tmp_path)
    for line in (
        "mrconvert dwi.nii.gz -fslgrad dwi.bvec dwi.bval m.nii"
        " -strides 3,-1,2,4 -export_grad_mrtrix m.b",
        "dwi2tensor m.nii -grad m.b dt.nii -ols -iter 0",
    ):
        subprocess.run([*line.split(), "-quiet"], cwd=tmp_path, check=True)
    ours, theirs = read_scan(path).content, read_scan(tmp_path / "m.nii").content
    np.testing.assert_allclose(theirs.directions, ours.directions, atol=1e-4)
    np.testing.assert_allclose(list(theirs.volumes), list(ours.volumes))

    tensors = read_scan(tmp_path / "dt.nii", Options(tensor_order="mrtrix")).content.tensors
    decay = -design_matrix(ours.bvals, ours.directions) @ tensors.reshape(-1, 6).T
    signal = np.log(np.reshape(list(ours.volumes), (13, -1)))
    assert np.median((signal - decay).std(axis=0)) < 0.04  # the simulated noise is 0.03


@pytest.fixture(scope="module")
def study(shared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    for name in DICOM:
        with zipfile.ZipFile(shared / "dicom" / f"{name}.zip") as archive:
            archive.extractall(folder)
    return folder


@pytest.mark.parametrize("name", DICOM)
def test_dicom_gives_the_same_connectome_and_no_patient_detail(
    pipeline, command, shared, study, tmp_path, name
):
    done = command(study / name, "-o", tmp_path, "--report")
    expected = pipeline.process(read_scan(shared / "scans" / name / "dwi.nii.gz"))
    assert agreement(np.loadtxt(tmp_path / "connectome.tsv"), expected.connectome) >= 0.99
    assert "MARKER" not in done.output
    for path in tmp_path.iterdir():
        content = path.read_bytes()
        assert b"MARKER" not in (gzip.decompress(content) if path.suffix == ".gz" else content)
        assert name.encode() not in content  # a folder may bear the patient's name


def test_several_series_are_listed_and_one_can_be_chosen(study):
    with pytest.raises(InputError, match=r"3 diffusion series: 4 \(128 x 128 x 25 x 13.*--series"):
        read_scan(study)
    assert read_scan(study, Options(series=601)).content.bvals.max() == 2000
    with pytest.raises(InputError, match="no diffusion series 5, only 4"):
        read_scan(study, Options(series=5))


def test_a_series_with_an_image_missing_is_refused(study, tmp_path):
    shutil.copytree(study / "canon60_pa", tmp_path / "series", ignore=lambda *_: ["0007.dcm"])
    with pytest.raises(InputError, match="images are missing from series 9000"):
        read_scan(tmp_path / "series")


@pytest.mark.parametrize(("name", "number"), [("canon60_pa", 9000), ("philips_vu", 601)])
def test_a_slice_missing_from_every_volume_is_refused(study, tmp_path, name, number):
    heights = {
        path.name: round(pydicom.dcmread(path, stop_before_pixels=True).ImagePositionPatient[2])
        for path in (study / name).iterdir()
    }
    middle = sorted(set(heights.values()))[20]
    absent = [file for file, height in heights.items() if height == middle]
    shutil.copytree(study / name, tmp_path / "series", ignore=lambda *_: absent)
    shutil.copytree(study / "siemens_decub_hfs", tmp_path / "whole")
    with pytest.raises(InputError, match=f"images are missing from series {number}"):
        read_scan(tmp_path, Options(series=number))
    assert len(read_scan(tmp_path, Options(series=4)).content.bvals) == 13


def test_a_folder_with_no_dicom_is_refused(head_path):
    with pytest.raises(NoDiffusionSeries, match="name the NIfTI file"):
        read_scan(head_path.parent)
