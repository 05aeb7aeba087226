"""The quality table, on results that are made up."""

import csv
import json

import numpy as np
import pytest
from click.testing import CliRunner

from connectome_runtime.cli.bids import main
from connectome_runtime.cohort.dataset import find_scans
from connectome_runtime.cohort.derivatives import publish
from connectome_runtime.io.scans import file_hash


def symmetric(rng):
    upper = np.triu(rng.lognormal(3, 2, (90, 90)), 1)
    return upper + upper.T


def test_failures_and_outliers_come_first(tmp_path):
    root, out, rng = tmp_path / "bids", tmp_path / "out", np.random.default_rng(0)
    for number in range(10):
        (root / f"sub-{number}/dwi").mkdir(parents=True)
        for suffix in ("nii", "bval", "bvec"):
            (root / f"sub-{number}/dwi/sub-{number}_dwi.{suffix}").write_text("0")
    common, matrices = symmetric(rng), {}
    for number, scan in enumerate(find_scans(root)[:9]):
        (plain := tmp_path / scan.stem).mkdir()
        matrices[number] = symmetric(rng) if number == 3 else common + symmetric(rng) / 100
        np.savetxt(plain / "measured.tsv", matrices[number])
        motion = 3.0 if number == 5 else 0.3 + number / 100
        fault = {"code": "noise", "severity": "fail", "cause": "<b>noise</b>", "remedy": "rescan"}
        qc = {
            "status": "fail" if number == 7 else "pass",
            "findings": [fault] * (number == 7),
            "missing_regions": [],
            "metrics": {"motion_mean_mm": motion, "snr": 90 if number == 1 else 20},
        }
        record = {"format_version": 1, "qc": qc, "hashes": {"bvec": file_hash(scan.bvec)}}
        (plain / "result.json").write_text(json.dumps(record | {"outputs": ["measured.tsv"]}))
        publish(plain, out, scan, None)
    (root / "sub-8/dwi/sub-8_dwi.bvec").write_text("1")

    assert CliRunner().invoke(main, [str(root), str(out), "group"]).exit_code == 0
    rows = list(csv.DictReader((out / "group_qc.tsv").open(), delimiter="\t"))
    assert [(row["scan"], row["status"], row["outlier_in"]) for row in rows[:5]] == [
        ("sub-7", "fail", "n/a"),
        ("sub-3", "pass", "likeness"),
        ("sub-5", "pass", "motion_mean_mm"),
        ("sub-8", "stale", "n/a"),
        ("sub-9", "absent", "n/a"),
    ]
    assert {row["outlier_in"] for row in rows[5:]} == {"n/a"}  # a high SNR is no fault
    logs = [np.log1p(matrices[number][np.triu_indices(90, 1)]) for number in range(7)]
    likeness = np.corrcoef(logs.pop(3), np.mean(logs, axis=0))[0, 1]
    assert float(rows[1]["likeness"]) == pytest.approx(likeness, abs=1e-4)
    page = (out / "group_qc.html").read_text()
    assert page.index("sub-7") < page.index("sub-3") < page.index("sub-0")
    assert "&lt;b&gt;noise" in page


def test_another_dataset_is_not_written_into(tmp_path):
    (tmp_path / "sub-1/dwi").mkdir(parents=True)
    (tmp_path / "sub-1/dwi/sub-1_dwi.nii").touch()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/dataset_description.json").write_text('{"Name": "mine"}')
    for out in (tmp_path, tmp_path / "other"):
        result = CliRunner().invoke(main, [str(tmp_path), str(out), "participant"])
        assert result.exit_code == 1 and "another dataset" in result.output
    result = CliRunner().invoke(main, [str(tmp_path), str(tmp_path / "new"), "group"])
    assert "run the participant level" in result.output
