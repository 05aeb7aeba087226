"""Finding scans and their gradient files."""

import pytest

from connectome_runtime.cli.bids import main
from connectome_runtime.cohort.dataset import find_scans
from connectome_runtime.errors import InputError


def make(root, *names, text="0 1000\n"):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)


def test_sessions_and_runs_inherit_the_nearest_gradient_files_that_apply(tmp_path):
    make(
        tmp_path,
        *("dwi.bval", "dwi.bvec", "acq-fast_dwi.bval", "old_dwi.bval"),
        *("sub-1/dwi/sub-1_dwi.nii", "sub-1/dwi/._sub-1_dwi.nii", "sub-1/dwi/sub-1_sbref.nii"),
        *("sub-10/sub-10_dwi.bvec", "sub-10/ses-a/dwi/sub-10_ses-a_run-1_dwi.nii.gz"),
        *(
            "sub-10/ses-a/dwi/sub-10_ses-a_run-2_dwi.nii.gz",
            "sub-10/ses-a/dwi/sub-10_run-2_dwi.bvec",
        ),
        "sub-10/ses-b/dwi/sub-10_ses-b_acq-fast_part-mag_dwi.nii",
        "sub-10/ses-b/dwi/sub-10_ses-b_acq-fast_part-phase_dwi.nii",
        "derivatives/other/sub-1/dwi/sub-1_dwi.nii",
    )
    assert {scan.stem: (scan.bval.name, scan.bvec.name) for scan in find_scans(tmp_path)} == {
        "sub-1": ("dwi.bval", "dwi.bvec"),
        "sub-10_ses-a_run-1": ("dwi.bval", "sub-10_dwi.bvec"),
        "sub-10_ses-a_run-2": ("dwi.bval", "sub-10_run-2_dwi.bvec"),
        "sub-10_ses-b_acq-fast_part-mag": ("acq-fast_dwi.bval", "sub-10_dwi.bvec"),
    }
    assert [scan.stem for scan in find_scans(tmp_path, ["1"])] == ["sub-1"]
    assert len(find_scans(tmp_path, ["sub-10"], ["ses-a"])) == 2
    with pytest.raises(InputError, match="no diffusion scan for sub-01"):
        find_scans(tmp_path, ["1", "01"])


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ([], r"no .bvec file"),
        (["acq-a_dwi.bvec", "run-1_dwi.bvec"], "equally"),
        (["dwi.bvec", "sub-1/dwi/sub-1_acq-a_run-1_dwi.nii.gz"], "both as .nii and"),
    ],
)
def test_what_is_missing_or_ambiguous_is_that_scans_fault(tmp_path, names, cause):
    make(tmp_path, "dwi.bval", "sub-1/dwi/sub-1_acq-a_run-1_dwi.nii", *names)
    (scan,) = find_scans(tmp_path)
    assert cause in scan.fault.cause


def test_a_scan_in_another_participants_folder_is_not_credited_to_either(tmp_path):
    make(tmp_path, "dwi.bval", "dwi.bvec", "sub-2/dwi/sub-1_dwi.nii")
    assert "another participant" in find_scans(tmp_path)[0].fault.cause


def test_references_kept_for_a_field_map_are_not_a_scan(tmp_path):
    make(
        tmp_path,
        "dwi.bval",
        "dwi.bvec",
        *(f"sub-1/dwi/sub-1_dir-{d}_dwi.nii" for d in ("AP", "PA")),
    )
    make(tmp_path, "dir-PA_dwi.bval", text="0 5\n")
    assert [scan.stem for scan in find_scans(tmp_path)] == ["sub-1_dir-AP"]


@pytest.mark.parametrize(
    "line",
    [
        "in out participant --participant-label 01 02 --jobs 2",
        "in out participant --participant_label=01 02",
        "--participant-label 01 02 in out participant",
        "in out participant --participant-label 01 --participant-label 02",
        "in out --participant-label 01 -j 2 --participant-label 02 --force participant",
    ],
)
def test_labels_are_given_as_bids_apps_take_them(line):
    parsed = main.make_context("connectome-bids", line.split()).params
    assert (parsed["participants"], parsed["bids_dir"].name) == (("01", "02"), "in")
