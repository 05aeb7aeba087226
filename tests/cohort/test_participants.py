"""The participant level, with the real pipeline on a small simulated scan."""

import json
import shutil

import nibabel as nib
import numpy as np
import pytest
from click.testing import CliRunner

from connectome_runtime.cli.bids import main
from connectome_runtime.imaging.atlas import FOLDER
from connectome_runtime.simulation.demo import demo_scan, write_series
from connectome_runtime.worker import Worker, guarded

GENERATED = "atlas-AAL90_meas-volume_desc-generated_relmat"


@pytest.fixture(scope="module")
def series(tmp_path_factory):
    return write_series(demo_scan(), tmp_path_factory.mktemp("series"))


@pytest.fixture
def root(series, tmp_path):
    """One bad scan and then one good one, with gradients for both at the top."""
    root = tmp_path / "bids"
    for folder in ("sub-01/dwi", "sub-02/ses-a/dwi"):
        (root / folder).mkdir(parents=True)
    (root / "sub-01/dwi/sub-01_dwi.nii.gz").write_bytes(series.read_bytes()[:50_000])
    shutil.copy(series, root / "sub-02/ses-a/dwi/sub-02_ses-a_run-1_dwi.nii.gz")
    for name in ("dwi.bval", "dwi.bvec"):
        shutil.copy(series.with_name(name), root)
    return root


@pytest.fixture
def in_this_process(monkeypatch):
    monkeypatch.setattr(Worker, "call", lambda _, *work: guarded(*work))


def run(root, *more):
    return CliRunner().invoke(main, [str(root), str(root / "derivatives"), "participant", *more])


def good(root, ending):
    return root / f"derivatives/sub-02/ses-a/dwi/sub-02_ses-a_run-1_{ending}"


def test_a_bad_scan_stops_no_other_and_the_exit_is_not_zero(root):
    result = run(root, "--jobs", "2")
    assert result.exit_code == 1
    assert "sub-01 failed" in result.output and "1 of 2 scans failed" in result.output
    names = sorted(path.name for path in (root / "derivatives/sub-01/dwi").iterdir())
    assert names == ["sub-01_report.html", "sub-01_result.json"]

    weights = np.loadtxt(good(root, f"{GENERATED}.dense.tsv"))
    assert weights.shape == (90, 90) and weights.sum() > 0
    sidecar = json.loads(good(root, f"{GENERATED}.json").read_text())
    assert (sidecar["Weighted"], sidecar["Directed"]) == (True, False)
    folder = good(root, "").parent
    assert (folder / sidecar["NodeFiles"][0]).exists()
    nodes = good(root, "atlas-AAL90_nodeindices.tsv").read_text().splitlines()
    assert nodes[1].split("\t")[2:] == ["1", "Precentral_L"] and len(nodes) == 91
    record = json.loads(good(root, "result.json").read_text())
    assert record["entities"] == {"sub": "02", "ses": "a", "run": "1"}
    assert {*record["outputs"], good(root, "result.json").name} == {
        p.name for p in folder.iterdir()
    }


@pytest.mark.usefixtures("in_this_process")
def test_only_what_is_unfinished_or_out_of_date_is_redone(root):
    def skipped(*more):
        result = run(root, "--participant-label", "02", *more)
        return "1 already current" in result.output, result.exit_code

    assert skipped() == (False, 0)
    assert skipped() == (True, 0)
    good(root, "report.html").unlink()
    assert skipped() == (False, 0)
    assert skipped("--seed", "1") == (False, 0)

    good(root, "notes.txt").write_text("mine")
    (root / "sub-02/sub-02_dwi.bval").write_text("0 1000\n")
    assert skipped("--seed", "1") == (False, 1)
    left = {path.name for path in good(root, "").parent.iterdir()}
    assert left == {good(root, name).name for name in ("notes.txt", "report.html", "result.json")}


@pytest.mark.usefixtures("in_this_process")
def test_a_users_atlas_names_the_measured_files_and_a_bad_one_stops_the_run(root, tmp_path):
    aal = nib.load(FOLDER / "aal.nii.gz")
    labels = np.asarray(aal.dataobj)
    halves = np.where((labels > 0) & (labels <= 90), 20 - 10 * (labels % 2), 0).astype(np.uint8)
    nib.save(nib.Nifti1Image(halves, aal.affine), atlas := tmp_path / "two_halves.nii")
    assert run(root, "--participant-label", "02", "--atlas", str(atlas)).exit_code == 0
    measured = np.loadtxt(good(root, "atlas-twohalves_meas-volume_desc-measured_relmat.dense.tsv"))
    assert measured.shape == (2, 2) and measured[0, 1] > 0
    nodes = good(root, "atlas-twohalves_nodeindices.tsv").read_text().splitlines()
    assert [line.split("\t")[2] for line in nodes[1:]] == ["10", "20"]

    result = run(root, "--atlas", str(tmp_path / "absent.nii"))
    assert result.exit_code == 1 and "absent.nii" in result.output
    assert good(root, f"{GENERATED}.dense.tsv").exists()


def test_a_dask_cluster_gives_the_same_files(root, in_this_process):
    distributed = pytest.importorskip("distributed")
    run(root)
    here = good(root, f"{GENERATED}.dense.tsv").read_bytes()
    shutil.rmtree(root / "derivatives")
    with distributed.LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False, "scheduler_file": str(root / "cluster.json")},
    ) as cluster:
        result = run(root, "--scheduler", cluster.scheduler_address)
        assert "1 already current" in run(root, "--scheduler", str(root / "cluster.json")).output
    assert "1 of 2 scans failed" in result.output
    assert good(root, f"{GENERATED}.dense.tsv").read_bytes() == here
