"""NIfTI files in the watched folder."""

import nibabel as nib
import numpy as np
import pytest

from connectome_runtime.errors import InputError
from connectome_runtime.service import inputs


def drop(path, value=0.5, volumes=7, tables=("bval", "bvec")):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(np.full((8, 8, 8, volumes), value, np.float32), np.eye(4)), path)
    for table in tables:
        path.with_name(f"{path.name.partition('.')[0]}.{table}").write_text("0 1\n")


def results(bench):
    return {p.parent.name: p.read_text() for p in bench.output.glob("[!.]*/connectome.tsv")}


def test_a_scan_waits_for_its_gradient_files(bench):
    drop(bench.watch / "a.nii.gz", tables=["bval"])
    drop(bench.watch / "bold.nii.gz", tables=[])
    bench.start().wait(10)
    assert not bench.runs
    (bench.watch / "a.bvec").write_text("0 1\n")
    bench.wait()
    assert results(bench) == {"a": "1"}
    assert {row["result"]: row["status"] for row in bench.index()} == {
        "a": "pass",
        "bold": "ignored",
    }


def test_a_file_that_breaks_the_reader_stops_nothing(bench, monkeypatch):
    monkeypatch.setattr(inputs, "input_files", lambda *_: 1 / 0)
    drop(bench.watch / "a.nii")
    bench.start().wait(61)
    assert len(bench.index()) == 1


def test_an_anatomical_image_is_ignored(bench):
    drop(bench.watch / "t1.nii", value=300, volumes=1, tables=[])
    bench.start().wait()
    assert not bench.runs
    assert "FA" in bench.index()[0]["note"]


def test_a_copy_of_the_same_bytes_is_a_repeat_and_new_gradients_are_not(bench):
    drop(bench.watch / "a.nii")
    bench.start().wait()
    drop(bench.watch / "a.nii")
    bench.wait()
    assert len(bench.runs) == 1
    (bench.watch / "a.bvec").write_text("1 0\n")
    bench.wait()
    assert results(bench) == {"a": "2"}


def test_a_name_that_is_used_again_does_not_cost_the_earlier_result(bench):
    drop(bench.watch / "dwi.nii")
    bench.start().wait()
    drop(bench.watch / "dwi.nii", value=0.6)
    bench.wait()
    assert results(bench) == {"dwi": "2"}
    assert [p.read_text() for p in bench.output.glob(".superseded/*/connectome.tsv")] == ["1"]


def test_scans_that_would_share_a_name_do_not_share_a_result(bench):
    (bench.output / "mine").mkdir(parents=True)
    for name in ("a/b.nii", "a_b.nii", "a_b.nii.gz", "mine.nii"):
        drop(bench.watch / name)
    bench.start().wait()
    assert len(results(bench)) == 4
    assert not list((bench.output / "mine").iterdir())


def test_results_inside_the_watched_folder_and_hidden_files_are_not_input(bench):
    bench.output = bench.watch / "results"
    drop(bench.output / "old" / "labels.nii")
    drop(bench.watch / ".copying.nii")
    drop(bench.watch / "a.nii")
    bench.start().wait()
    assert [row["result"] for row in bench.index()] == ["a"]
    assert (bench.watch / "a.nii").exists()


def test_folders_that_would_leak_or_lose_files_are_refused(bench):
    bench.output.mkdir()
    with pytest.raises(InputError, match="patient details"):
        bench.start(spool=bench.output / "spool")
    with pytest.raises(InputError, match="another folder"):
        bench.start(watch=bench.output)
    (bench.spool / "scratch").mkdir(parents=True)
    with pytest.raises(InputError, match="holds other files"):
        bench.start()
    (bench.output / "index.tsv").write_text("mine")
    with pytest.raises(InputError, match="not the service's own"):
        bench.start()
