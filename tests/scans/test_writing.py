import errno
import json
from pathlib import Path

import pytest

from connectome_runtime import InputError
from connectome_runtime.io.atomic import atomic_file, atomic_folder
from connectome_runtime.io.naming import result_folders
from connectome_runtime.io.reporting import write_failure
from connectome_runtime.io.results import INTERRUPTED, publishing, read_record, write_record

FULL = OSError(errno.ENOSPC, "No space left on device")
NAMES = ("connectome.tsv", "measured.tsv", "qc.png")


def publish(folder, text, names=NAMES):
    with publishing(folder) as staging:
        for name in names:
            (staging / name).write_text(text)
        write_record(staging, {"format_version": 1, "qc": {"status": "pass"}, "run": text}, names)


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


def test_a_failed_write_leaves_the_earlier_file(tmp_path):
    (tmp_path / "a").write_text("old")
    with pytest.raises(OSError), atomic_file(tmp_path / "a") as file:
        file.write(b"ne")
        raise FULL
    assert contents(tmp_path) == {"a": "old"}


def test_a_folder_is_replaced_only_if_all_its_files_are_named(tmp_path):
    (tmp_path / "mine").write_text("old")
    with pytest.raises(InputError, match="such as mine"), atomic_folder(tmp_path):
        pass
    with atomic_folder(tmp_path, replaces=["mine"]) as staging:
        (staging / "new").write_text("new")
    assert contents(tmp_path) == {"new": "new"}


def test_a_failure_removes_the_earlier_result_and_nothing_else(tmp_path):
    (tmp_path / "labels.nii.gz").write_text("the user's")
    publish(tmp_path, "old")
    write_failure(tmp_path, INTERRUPTED)
    assert set(contents(tmp_path)) == {"labels.nii.gz", "result.json"}
    assert read_record(tmp_path)["qc"]["status"] == "fail"


@pytest.mark.parametrize("name", ["connectome.tsv", "qc.png", "result.json"])
def test_a_file_of_the_users_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(InputError, match=name):
        publish(tmp_path, "new")
    assert contents(tmp_path) == {name: '{"mine": 1}'}


def test_a_record_cannot_list_files_outside_its_folder(tmp_path):
    (tmp_path / "mine").write_text("kept")
    write_record(tmp_path / "out", {"format_version": 1, "qc": {"status": "pass"}}, ["../mine"])
    publish(tmp_path / "out", "new")
    assert contents(tmp_path) == {"mine": "kept"}


def test_a_full_disk_leaves_no_result(tmp_path):
    publish(tmp_path, "old")
    with pytest.raises(OSError), publishing(tmp_path) as staging:
        (staging / "connectome.tsv").write_text("ne")
        raise FULL
    assert not list(tmp_path.iterdir())


def test_the_record_is_true_wherever_a_kill_comes(tmp_path, monkeypatch):
    """What is on disk after each change is what a kill at that moment would leave."""
    folder, moments = tmp_path / "out", []
    publish(folder, "old")

    def watched(change):
        return lambda *args, **named: (change(*args, **named), moments.append(contents(folder)))

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", watched(Path.replace))
        patch.setattr(Path, "unlink", watched(Path.unlink))
        publish(folder, "new")
    assert len(moments) > 2 * len(NAMES)
    for n, files in enumerate(moments):
        record = json.loads(files["result.json"])
        texts = [files[name] for name in NAMES if name in files]
        if record["qc"]["status"] == "pass":
            assert texts == [record["run"]] * len(NAMES)
        assert "connectome.tsv" not in files or texts == [files["connectome.tsv"]] * len(NAMES)

        (again := tmp_path / str(n)).mkdir()
        for name, text in files.items():
            (again / name).write_text(text)
        publish(again, "next", NAMES[:1])
        assert set(contents(again)) == {"connectome.tsv", "result.json"}


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "result.json").write_text('{"format_version": 2}')
    with pytest.raises(InputError, match="format 2, newer than 1"):
        read_record(tmp_path)


def names(scans, output):
    return [str(folder) for folder in result_folders([Path(s) for s in scans], output).values()]


def test_every_scan_has_a_folder_of_its_own():
    out = Path("out")
    assert names(["a/dwi.nii.gz"], out) == ["out"]
    assert names(["a.nii", "b.nii.gz", "./a.nii"], out) == ["out/a", "out/b"]
    assert names(["a/dwi.nii.gz", "b/dwi.nii.gz"], out) == ["out/a_dwi", "out/b_dwi"]
    assert len({name.lower() for name in names(["a.nii", "a.nii.gz", "A.nii"], out)}) == 3
    assert names(["subject.nii.gz"], None) == ["subject_connectome"]
    assert names(["a/dwi.nii.gz"], None) != names(["b/dwi.nii.gz"], None)
