import numpy as np
import pytest
from click.testing import CliRunner

from connectome_runtime.simulation.demo import demo_scan, write_series
from connectome_training.checkpoint import Checkpoint
from connectome_training.cli import main
from connectome_training.data import cohort


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cohort")
    return [write_series(demo_scan(4.0, seed=n), folder / f"sub-{n}") for n in range(4)]


def train(*arguments):
    return CliRunner().invoke(main, ["diffuser", "--quiet", "--variants=0", *map(str, arguments)])


def test_a_cohort_is_measured_once_and_cross_validated(scans, head, tmp_path, monkeypatch):
    table, output = tmp_path / "people.tsv", tmp_path / "model.pt"
    table.write_text("participant_id\tdiagnosis\n0\tAD\n1\tAD\n2\tNC\n3\tNC\n")
    np.savetxt(tmp_path / "sub-1.tsv", 1000 * head.measurement.tracts.weights)  # other units
    arguments = [*scans, "--participants", table, "--references", tmp_path, "-o", output]
    result = train(*arguments, "--epochs=2", "--folds=2")
    assert result.exit_code == 0, result.output
    assert "4 scans of 4 people, 1 with a reference; diagnoses: AD, NC" in result.output
    checkpoint = Checkpoint.load(output)
    assert checkpoint.config["classes"] == ("AD", "NC") and checkpoint.trained_on["people"] == 4
    assert checkpoint.trained_on["left_out"]["full"]["scans"] == 4
    assert checkpoint.state["calibration"] != 1
    assert checkpoint.state["prior"][0].expm1().sum() < 2 * head.measurement.tracts.weights.sum()

    monkeypatch.delattr(cohort, "measure")
    assert train(*arguments, "--epochs=1").exit_code == 0
    assert Checkpoint.load(output).trained_on["people"] == 3


def test_a_reference_in_another_region_order_is_refused(scans, head, tmp_path):
    order = np.r_[0:90:2, 1:90:2]
    np.savetxt(tmp_path / "sub-0.tsv", head.measurement.tracts.weights[order][:, order])
    result = train(*scans, "--references", tmp_path, "-o", tmp_path / "model.pt")
    assert result.exit_code == 1 and "AAL order" in result.output


def test_one_scan_cannot_pass_for_two_people(scans, tmp_path):
    copy = write_series(demo_scan(4.0, seed=0), tmp_path / "other")
    result = train(*scans, copy, "-o", tmp_path / "model.pt")
    assert result.exit_code == 1 and "are the same scan" in result.output
