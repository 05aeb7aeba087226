import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from connectome_export import bundling
from connectome_runtime.cli.graph import main as graph_command
from connectome_runtime.io.matrices import read_matrices, write_matrices
from connectome_runtime.io.tables import read_table
from connectome_training.checkpoint import Checkpoint
from connectome_training.cli import main as train_command
from connectome_training.gtg.model import Networks
from tests.gtg import reference
from tests.gtg.support import cohort, distances, mae

REGIONS = tuple(f"region {letter}" for letter in "abcdefghijklmnopqrstuvwx")


def invoke(command, *arguments, fails=False):
    result = CliRunner().invoke(command, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result.output


def train_and_export(folder, *options):
    printed = invoke(
        train_command, "gtg", *options, "--epochs", 3, "--quiet", "-o", folder / "m.pt"
    )
    bundling.export(bundling.read_recipes([folder / "m.pt"]), folder / "bundle")
    return printed


def patients_and_controls(count, seed):
    graphs = 1e4 * cohort(count, seed=seed)
    graphs[::2, :8, :8] *= 0.2
    return graphs


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """A folder with m.pt and its bundle, from 20 people with two graphs each."""
    folder = tmp_path_factory.mktemp("trained")
    write_matrices(folder / "train.npz", patients_and_controls(40, 0), REGIONS)
    rows = (f"s{i};p{i % 20};{'well' if i % 2 else 'ill'}\n" for i in range(40))
    (folder / "people.csv").write_text("id;person;state\n" + "".join(rows))
    table = ["-p", folder / "people.csv", "--classify", "state"]
    printed = train_and_export(folder, "--source", folder / "train.npz", *table, "--folds", 2)
    assert "Fold 2: MAE" in printed
    return folder


@pytest.fixture
def graph(trained, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("new.npy", patients_and_controls(6, 1))
    return lambda *a, **k: invoke(graph_command, *a, "--bundle", trained / "bundle", **k)


def test_training_counts_people_and_writes_curves(trained):
    trained_on = Checkpoint.load(trained / "m.pt").trained_on
    assert (trained_on["graphs"], trained_on["people"], len(trained_on["folds"])) == (40, 20, 2)
    assert "fold 2, validated" in (trained / "m.curves.tsv").read_text()


def test_a_stack_into_a_folder(trained, graph, tmp_path):
    printed = graph("new.npy", "-o", "out", "--score", "--residuals", "--unusual")
    given, out = np.load("new.npy"), tmp_path / "out"
    expected = Networks.restore(Checkpoint.load(trained / "m.pt")).in_pytorch().apply(given)
    result = np.load(out / "matrices.npy")
    np.testing.assert_allclose(result, expected.matrices, rtol=1e-3, atol=1)
    np.testing.assert_allclose(np.load(out / "embeddings.npy"), expected.embeddings, atol=1e-3)
    assert mae(result, given) < 0.02 * given.mean()
    assert read_table(out / "classes.tsv").text("predicted") == ["ill", "well"] * 3
    metrics = read_table(out / "metrics.tsv")
    for name, value in reference.score(result[2], given[2]).items():
        assert metrics.numbers(name)[2] == pytest.approx(value, rel=1e-5)
    assert "training mean" in printed
    assert len(ElementTree.parse(out / "residuals.svg").findall("{*}g")) == 6

    graph("new.npy", "-o", "out")
    assert not (out / "metrics.tsv").exists()


def test_one_named_matrix_keeps_its_own_order(graph, tmp_path):
    graph("new.npy", "-o", "all.npy")
    write_matrices(tmp_path / "one.csv", np.load("new.npy")[0, ::-1, ::-1], REGIONS[::-1])
    graph("one.csv", "-o", "result.graphml")
    found = read_matrices("result.graphml")
    assert found.regions == REGIONS[::-1]
    np.testing.assert_allclose(
        found.weights[0], np.load("all.npy")[0, ::-1, ::-1], rtol=1e-3, atol=1
    )
    embeddings = np.load("all.embeddings.npy")[:1, ::-1]
    np.testing.assert_allclose(np.load("result.embeddings.npy"), embeddings, atol=1e-3)


def test_other_units_are_converted_and_reported(graph):
    np.save("small.npy", np.load("new.npy") / 1e6)
    assert "6 of 6 matrices are on another scale" in graph("small.npy", "-o", "out.npy")
    assert mae(np.load("out.npy"), np.load("small.npy")) < 0.05 * np.load("small.npy").mean()


def test_scoring_without_a_model(graph, tmp_path):
    np.save("double.npy", 2 * np.load("new.npy"))
    graph("double.npy", "--no-model", "--against", "new.npy", "-o", "out.mat")
    errors = np.load("new.npy").sum((1, 2)) / (24 * 23)
    assert read_table(tmp_path / "out.metrics.tsv").numbers("mae") == pytest.approx(errors)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda a: a[:, :20, :20], "takes 24 regions, and the matrices have 20"),
        (lambda a: a + np.tri(24) * 1e4, "is not symmetric"),
        (lambda a: np.where(a == a.max(), np.nan, a), "is NaN"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(graph, tmp_path, change, message):
    np.save("bad.npy", change(np.load("new.npy")))
    (line,) = graph("bad.npy", "-o", "out", fails=True).splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()


def test_the_users_files_are_safe(graph, tmp_path):
    before = (tmp_path / "new.npy").read_bytes()
    for output in ("new.npy", "."):
        assert "would disturb" in graph("new.npy", "-o", output, fails=True)
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()
    assert "holds other files" in graph("new.npy", "-o", "mine", fails=True)
    assert (tmp_path / "new.npy").read_bytes() == before


def test_a_classifier_bundle_takes_missing_regions(trained, graph, tmp_path):
    data = [trained / "train.npz", "-p", trained / "people.csv", "--group", "state"]
    invoke(train_command, "classifier", *data, "--layers", 0, "--quiet", "-o", "c.pt")
    bundling.export(bundling.read_recipes([tmp_path / "c.pt"]), tmp_path / "classifier")
    given = np.load("new.npy")
    given[0, 20] = given[0, :, 20] = np.nan
    np.save("gaps.npy", given)
    apply = [graph_command, "--bundle", "classifier", "-o", "classes.tsv"]
    invoke(*apply, "gaps.npy")
    assert read_table(tmp_path / "classes.tsv").text("predicted") == ["ill", "well"] * 3
    assert "has no gtg model" in invoke(*apply, "new.npy", "--score", fails=True)


def test_it_needs_no_pytorch(trained, graph):
    code = (
        "import sys; from connectome_runtime.cli.graph import main; main(standalone_mode=False);"
        " assert not {'torch', 'numba', 'networkx', 'scipy'} & set(sys.modules)"
    )
    arguments = ["new.npy", "--bundle", trained / "bundle", "-o", "out.npy", "--device", "cpu"]
    subprocess.run([sys.executable, "-c", code, *arguments], check=True)


def test_super_resolution_from_folders_paired_by_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, nodes in (("coarse", 8), ("fine", 20)):
        for index, matrix in enumerate(distances(30, nodes)):
            write_matrices(tmp_path / name / f"sub-{index // 2}_ses-{index % 2}.tsv", matrix)
        np.save(f"new_{name}.npy", distances(10, nodes, seed=1))
    train_and_export(tmp_path, "--source", "coarse", "--target", "fine")
    assert Checkpoint.load(tmp_path / "m.pt").trained_on["people"] == 15

    apply = [graph_command, "new_coarse.npy", "--bundle", "bundle", "-o", "out.npy"]
    invoke(*apply, "--against", "new_fine.npy")
    truth = np.load("new_fine.npy")
    assert mae(np.load("out.npy"), truth) < 0.4 * mae(distances(30, 20).mean(0), truth)
    assert "--against" in invoke(*apply, "--score", fails=True)

    (tmp_path / "fine" / "sub-0_ses-0.tsv").rename(tmp_path / "fine" / "sub-99_ses-0.tsv")
    again = ["gtg", "--source", "coarse", "--target", "fine", "-o", "x.pt"]
    assert "would be paired with" in invoke(train_command, *again, fails=True)
