import hashlib
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from connectome_runtime import InputError, Options
from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.inference.bundle import SHIPPED
from connectome_runtime.io.results import is_current, read_record
from connectome_runtime.io.user_atlas import read_atlas
from tests.scans.files import save

HEAVY = {"matplotlib", "networkx", "pandas", "pydicom", "scipy.stats", "sklearn", "torch"}


@pytest.fixture
def out(clean, head_path):
    return head_path.parent / "out"


def run_python(script, *arguments, cwd):
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments], cwd=cwd, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_run_writes_every_output(out, clean, head, head_path):
    for name in ("connectome", "measured", "reconstructed"):
        matrix = np.loadtxt(out / f"{name}.tsv", delimiter="\t")
        assert matrix.shape == (90, 90)
        assert (matrix == matrix.T).all() and (matrix >= 0).all() and not matrix.diagonal().any()
        np.testing.assert_allclose(matrix, getattr(clean, name), rtol=1e-4)
    assert np.loadtxt(out / "embedding.tsv").shape == (90, 16)

    labels = nib.load(out / "labels.nii.gz")
    assert labels.shape == head.data.shape[:3]
    assert np.unique(labels.dataobj).tolist() == list(range(91))
    left_precentral = np.argwhere(np.asarray(labels.dataobj) == 1).mean(axis=0)
    place = nib.affines.apply_affine(labels.affine, left_precentral)
    np.testing.assert_allclose(place, [-39, -6, 51], atol=12)  # the simulated head is near MNI
    assert len(Image.open(out / "qc.png").getcolors()) > 150

    record = read_record(out)
    assert (record["format_version"], record["steps"], record["device"]) == (1, 100, "cpu")
    assert record["hashes"]["scan"] == hashlib.sha256(head_path.read_bytes()).hexdigest()
    assert {*record["outputs"], "result.json"} == {path.name for path in out.iterdir()}
    total = record["seconds"].pop("total")
    assert 0.8 * total < sum(record["seconds"].values()) < total + 0.001


def test_the_same_scan_and_seed_give_the_same_files(command, out, head_path, tmp_path):
    done = command(head_path, "-o", tmp_path)
    assert "quality: pass" in done.stdout and "2.5 s target" in done.stdout
    for name in read_record(out)["outputs"]:
        assert (tmp_path / name).read_bytes() == (out / name).read_bytes(), name


def test_a_record_knows_whether_it_is_current(pipeline, out, head_path):
    assert is_current(read_record(out), pipeline.fingerprint(head_path))
    assert not is_current(read_record(out), pipeline.fingerprint(head_path, Options(seed=1)))


def test_outputs_on_request(command, head_path, tmp_path):
    command(head_path, "-o", tmp_path, "--steps=10", "--samples=3", "--streamlines", "--report")
    record = read_record(tmp_path)
    assert record["steps"] == 10
    assert {"spread.tsv", "streamlines.tck", "report.html"} <= set(record["outputs"])
    assert np.load(tmp_path / "samples.npy").shape == (3, 90, 90)


def test_the_demo_is_labelled_simulated_and_imports_nothing_heavy(tmp_path):
    script = """
import sys
from connectome_runtime.cli.run import main
assert "numpy" not in sys.modules  # so --help is quick
main(["--demo", "--device=cpu"], standalone_mode=False)
print(*sys.modules)
"""
    printed = run_python(script, cwd=tmp_path)
    assert printed.startswith("Simulated scan")
    assert not HEAVY & set(printed.split())
    assert read_record(tmp_path / "demo_connectome")["source"] == {"simulated": True}


def test_a_batch_carries_on_past_a_bad_scan(command, head, tmp_path):
    bad = head.but(data=head.data[..., :9], bvals=head.bvals[:7], directions=head.directions[:7])
    scans = [bad.save(tmp_path / "a"), tmp_path / "absent.nii", head.save(tmp_path / "b")]
    done = command(*scans, "-o", tmp_path / "out")
    first, second = done.stderr.splitlines()
    assert done.exit_code == 1
    assert f"{scans[0]}: the scan has 9 volumes, 7 b-values and 7 directions" in first
    assert f"{scans[1]}: there is no such file" in second
    assert "1 of 3 scans" in done.stdout
    assert [p.parent.name for p in tmp_path.rglob("connectome.tsv")] == ["b_dwi"]


def test_a_refusal_replaces_the_earlier_result(command, out, tmp_path):
    folder = shutil.copytree(out, tmp_path / "out")
    (folder / "notes.txt").write_text("mine")
    (tmp_path / "Jane Doe.nii").write_text("not a scan")
    assert command(tmp_path / "Jane Doe.nii", "-o", folder).exit_code == 1
    assert {path.name for path in folder.iterdir()} == {"notes.txt", "result.json"}
    assert read_record(folder)["qc"]["findings"][0]["cause"] == "this is not a NIfTI file"
    assert "Doe" not in (folder / "result.json").read_text()


def test_a_changed_bundle_is_refused(command, head_path, tmp_path):
    bundle = shutil.copytree(SHIPPED, tmp_path / "bundle")
    graph = next(bundle.rglob("*.onnx"))
    graph.write_bytes(graph.read_bytes() + b"\0")
    done = command(head_path, "-o", tmp_path / "out", "--bundle", bundle)
    (line,) = done.output.splitlines()
    assert done.exit_code == 1 and graph.name in line
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ([], "give one of"),
        (["a.nii", "b.nii", "--mask=m.nii"], "--mask belongs to one scan"),
        (["a.nii", "--grad=g", "--bval=b"], "either --grad"),
        (["a.nii", "--samples=1"], "--samples must be from 2"),
    ],
)
def test_options_that_cannot_go_together(command, arguments, cause):
    done = command(*arguments)
    assert done.exit_code and cause in done.stderr


def test_a_users_atlas_is_measured_and_the_generated_matrix_stays(
    pipeline, head_path, clean, tmp_path
):
    """The atlas is AAL90 with its numbers times ten, and one more region that has no voxel."""
    path = save(tmp_path / "mine.nii", aal90().labels * np.int16(10), aal90().grid.affine)
    names = [f"{10 * label},area {label}\n" for label in range(1, 92)]
    (tmp_path / "mine.csv").write_text("index,name\n" + "".join(names))
    result = pipeline.run(head_path, tmp_path, Options(atlas=path))
    measured = np.loadtxt(tmp_path / "measured.tsv")
    np.testing.assert_allclose(measured[:90, :90], clean.measured, rtol=1e-4)
    assert np.isnan(measured[90, :90]).all()
    assert read_record(tmp_path)["atlas"]["missing_regions"] == ["area 91"]
    np.testing.assert_array_equal(result.connectome, clean.connectome)
    theirs, ours = (nib.load(tmp_path / f"{n}labels.nii.gz").get_fdata() for n in ("atlas_", ""))
    np.testing.assert_array_equal(theirs, 10 * ours)


@pytest.mark.parametrize(
    ("factor", "shift", "cause"),
    [(0.3, 0, "fractions"), (1, 90, "not in MNI space"), (0, 0, "0 regions")],
)
def test_a_bad_atlas_is_refused(tmp_path, factor, shift, cause):
    affine = (
        nib.affines.from_matvec(np.eye(3), [shift, 0, 0])
        @ aal90().grid.affine
        @ np.diag([4, 4, 4, 1])
    )
    with pytest.raises(InputError, match=cause):
        read_atlas(
            save(tmp_path / "a.nii", aal90().labels[::4, ::4, ::4] * np.float32(factor), affine)
        )
