import csv
import json
import subprocess
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from click.testing import CliRunner

from connectome_runtime.analysis.edges import to_matrix
from connectome_runtime.cli.study import main
from connectome_runtime.report import figures
from tests.study.results import INVENTED, REAL, write_cohort


def study(*arguments, code=0):
    result = CliRunner().invoke(main, [*map(str, arguments), "--permutations", "500"])
    assert result.exit_code == code, result.output or result.exception
    return result.output


def rows(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, delimiter="\t"))


def stack(folder, groups, shifts=None):
    """Arguments for a small study in which each group's first edge is shifted."""
    edges = np.random.default_rng(0).normal(10, size=(len(groups), 28))
    edges[:, 0] += [(shifts or {}).get(group, 0) for group in groups]
    np.save(folder / "stack.npy", to_matrix(edges))
    with (folder / "table.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows([("id", "group"), *enumerate(groups)])
    return folder / "stack.npy", "-p", folder / "table.csv", "-o", folder / "out"


def test_a_study_finds_the_effect_and_exposes_what_the_model_invented(tmp_path):
    table = write_cohort(tmp_path, 24)
    out = tmp_path / "out"
    said = study(tmp_path / "results", "-p", table, "--covariate", "age", "-o", out)
    found = [row for row in rows(out / "edges.tsv") if row["significant"] == "yes"]
    holding = [row for row in found if row["holds_in_measured"] == "yes"]
    assert sum(float(row["t"]) < -5 for row in holding) == REAL.sum()
    assert len(found) - len(holding) == INVENTED.sum()
    assert len(holding) <= REAL.sum() + 3
    assert {(row["reference"], row["group"]) for row in found} == {("NC", "AD")}
    page = (out / "report.html").read_text(encoding="utf-8")
    for text in (said, page):
        assert f"{INVENTED.sum()} of the {len(found)} differences in the generated" in text
    assert page.count("<path ") == len(found)
    assert "://" not in page
    generated, _, majority = rows(out / "classification.tsv")
    assert float(generated["accuracy"]) > 0.8
    assert float(majority["accuracy"]) == 0.5
    assert np.isfinite([float(row["tsne_1"]) for row in rows(out / "scans.tsv")]).sum() == 24


def test_three_groups_are_compared_in_pairs_with_the_controls_first(tmp_path):
    arguments = stack(tmp_path, ["AD", "MCI", "control"] * 10 + ["odd"], {"AD": -4})
    assert "The group odd has one person" in study(*arguments, "--correction", "fwe")
    record = json.loads((tmp_path / "out/study.json").read_text())
    expected = {"AD against control": 1, "MCI against control": 0, "MCI against AD": 1}
    assert record["significant"] == expected
    of_three = float(rows(tmp_path / "out/edges.tsv")[0]["p_corrected"])
    study(*arguments, "--correction", "fwe", "--compare", "control", "AD")
    assert of_three == pytest.approx(3 * float(rows(tmp_path / "out/edges.tsv")[0]["p_corrected"]))
    assert "AD against MCI: 0 increased and 1 decreased" in study(
        *arguments, "--compare", "mci", "AD"
    )


def test_the_tables_text_stays_text(tmp_path):
    study(*stack(tmp_path, ["<script>x</script>", "=1+1"] * 6, {"=1+1": 9}))
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "&lt;script&gt;x" in page
    assert rows(tmp_path / "out/edges.tsv")[0]["group"] == "'=1+1"
    assert rows(tmp_path / "out/scans.tsv")[1]["group"] == "'=1+1"


def test_a_new_study_replaces_the_last_and_nothing_else(tmp_path):
    study(*stack(tmp_path, list("ab") * 5))
    (tmp_path / "out/notes.txt").write_text("mine")
    study(*stack(tmp_path, list("ab") * 2))
    left = {path.name for path in (tmp_path / "out").iterdir()}
    assert left == {"notes.txt", "study.json", "report.html", "edges.tsv", "scans.tsv"}
    (tmp_path / "out/reliability.tsv").write_text("mine")
    assert "not from an earlier study" in study(*stack(tmp_path, list("ab") * 2), code=1)
    assert (tmp_path / "out/reliability.tsv").read_text() == "mine"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--covariate", "age"], "no column 'age'"),
        (["--covariate", "group"], "covariates alone"),
        (["--compare", "a", "c"], "no scan is in the group 'c'"),
        (["--group", "id"], "has 10 values"),
    ],
)
def test_a_bad_request_gets_one_line(tmp_path, options, message):
    said = study(*stack(tmp_path, list("ab") * 5), *options, code=1)
    assert message in said
    assert said.count("\n") == 1
    assert not (tmp_path / "out").exists()


def test_help_loads_no_numerical_library():
    code = "import sys, connectome_runtime.cli.study; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


@pytest.mark.parametrize("nodes", [2, 90, 400])
def test_figures_are_well_formed_at_any_size(nodes):
    weights = to_matrix(np.arange(1.0, nodes * (nodes - 1) // 2 + 1))
    weights[0, 2:] = weights[2:, 0] = np.nan
    ElementTree.fromstring(figures.matrix(weights))
    chord = ElementTree.fromstring(figures.chord(weights, [f"<{i}>" for i in range(nodes)]))
    titles = [title.text for title in chord.iter("title")]
    assert len(titles) == (1 if nodes == 2 else 300)
    assert titles[-1].startswith(f"<{nodes - 2}> \N{EN DASH} <{nodes - 1}>")  # strongest on top


def test_the_chord_diagram_puts_each_hemisphere_on_its_side():
    chord = ElementTree.fromstring(figures.chord(np.ones((4, 4)), ["A_L", "A_R", "lh.b", "rh.b"]))
    on_left = {text.text for text in chord.iter("text") if float(text.get("x")) < 0}
    assert on_left == {"A_L", "lh.b"}


@pytest.mark.parametrize(
    ("name", "array", "expected"),
    [
        ("lausanne_scz83", "sc", "SCZ against NC: 0 increased"),
        ("barcelona_ms76", "fa", "MS against NC: 0 increased"),
        ("hnu1_retest70", "sc", "222 scans of 30 people"),
    ],
)
def test_the_real_sets(shared, tmp_path, name, array, expected):
    folder = shared / "graphs" / name
    inputs = ["--matrix", array, "-p", folder / "subjects.csv", "--regions", folder / "regions.txt"]
    assert expected in study(folder / "matrices.npz", *inputs, "-o", tmp_path)
    if name == "barcelona_ms76":  # multiple sclerosis lowers FA widely
        assert sum(row["significant"] == "yes" for row in rows(tmp_path / "edges.tsv")) > 300
    if name == "hnu1_retest70":
        retest = [
            row for row in rows(tmp_path / "reliability.tsv") if row["in_most_scans"] == "yes"
        ]
        assert 0.15 < np.mean([float(row["icc"]) for row in retest]) < 0.6
