import json

import numpy as np
import pytest

from connectome_runtime.analysis import networks
from connectome_runtime.analysis.cohort import join
from connectome_runtime.analysis.edges import ends, to_matrix
from connectome_runtime.analysis.networks import Networks, Reading, Source, read_networks
from connectome_runtime.analysis.participants import Columns, match
from connectome_runtime.errors import InputError
from connectome_runtime.io.matrices import write_matrices
from connectome_runtime.io.tables import read_table
from tests.study.results import simulated_edges, write_result


@pytest.fixture
def table(tmp_path):
    def make(text):
        (tmp_path / "table.csv").write_text(text.replace(" ", "\n"), encoding="utf-8")
        return read_table(tmp_path / "table.csv")

    return make


def named(*names):
    edges = np.random.default_rng(0).random((len(names), 6))
    return Networks([Source(name) for name in names], edges, stacked=False)


@pytest.mark.parametrize(
    ("text", "scans", "rows"),
    [
        ("id,x 01,a sub-02,a", "sub-02_ses-a_dwi sub-01/dwi sub-010", [1, 0, None]),
        ("id,x S1,a S1_2,a S10,a", "s1_2_connectome S10 S1_connectome", [1, 2, 0]),
        ("id,x b.nii.gz,a a.nii.gz,a", "patients/a controls/b", [1, 0]),
        ("id,session 1,a 1,ses-b", "sub-1_ses-b sub-1_ses-a_run-2 sub-1_ses-c", [1, 0, None]),
        ("subject,file p,x.csv p,y.csv", "y x", [1, 0]),
        ("id,x 7,a 007,a", "007 7", [1, 0]),
    ],
)
def test_ids_find_their_scans(table, text, scans, rows):
    assert match(table(text), [[name] for name in scans.split()])[1] == rows


@pytest.mark.parametrize(
    ("text", "scans", "message"),
    [
        ("id,x 7,a 100,a", "sub-007 sub-100", "leading zeros"),
        ("id,x a,1 a,2", "a", "lines 2 and 3 both match"),
        ("id,x 1,a 7,a", "7/1", "both match"),
        ("id,x a,1", "b", "no id .* names a scan"),
        ("name,x a,1", "a", "no column 'participant_id' or 'id'"),
    ],
)
def test_doubtful_ids_are_refused(table, text, scans, message):
    with pytest.raises(InputError, match=message):
        match(table(text), [[name] for name in scans.split()])


@pytest.mark.parametrize(
    ("text", "scans"),
    [
        ("id,group a,x b,y", "a_1 a_2 b_1"),
        ("id,person,group s,P1,x t,p1,x u,P2,y", "s t u"),
        ("id,group sub-a_ses-1,x sub-a_ses-2,x sub-b,y", "sub-a_ses-1 sub-a_ses-2 sub-b_ses-1"),
        ("id,file,group 1,s.nii,x 1,t.nii,x 2,u.nii,y", "s t u"),
        (None, "sub-a/first sub-a_run-2 sub-b"),
    ],
)
def test_repeated_scans_belong_to_one_person(table, text, scans):
    first, second, third = join(named(*scans.split()), text and table(text)).people
    assert first == second != third


def test_every_scan_left_out_has_its_reason(table):
    given = named(*"abcdefg")
    given.edges[4], given.edges[5] = given.edges[0], 0
    text = "id,group,age a,x,1 b,,2 c,y,n/a e,y,4 f,y,5 g,y,6 z,y,7"
    cohort = join(given, table(text), Columns(covariates=("age",)))
    assert cohort.names.tolist() == ["a", "g"]
    np.testing.assert_array_equal(cohort.edges, given.edges[[0, 6]])
    assert cohort.covariates.tolist() == [[1], [6]]
    assert dict(cohort.left_out) == {
        "b": "its group is missing",
        "c": "a covariate is missing",
        "d": "it is not in the table",
        "e": "its matrix is a copy of an earlier one",
        "f": "its matrix is empty",
    }
    assert "Rows of the table with no usable scan: 1 of 7." in cohort.notes


def test_covariates_are_numbers_or_categories(table):
    read = table("id,age,sex,site,arm a,30,F,1,1 b,40,m,2,2 c,50,M,3,2 d,60,M,1,1")
    cohort = join(
        named(*"abcd"), read, Columns(covariates=("age", "sex", "site"), factors=("arm",))
    )
    assert cohort.covariates[1].tolist() == [40, 0, 1, 0, 1, 0, 0, 1]
    with pytest.raises(InputError, match="line 4, column 'age'"):
        join(named(*"abc"), table("id,age a,30 b,40 c,5O"), Columns(covariates=("age",)))


def test_results_are_read_with_missing_regions_and_without_failures(tmp_path, table):
    edges = simulated_edges(3)
    write_result(tmp_path / "a", edges[0], edges[1], missing=["Precentral_R"])
    write_result(tmp_path / "series-9f", edges[2], source={"series_uid": "1.2.3"})
    write_result(tmp_path / "bad", None, status="fail")
    write_result(tmp_path / ".partial", edges[0])
    read = table("id,series_uid,group a,1.1,x b,1.2.3,y")
    found = read_networks([tmp_path])
    lost = (ends(4005) == 1).any(0)
    np.testing.assert_allclose(found.edges, [np.where(lost, np.nan, edges[0]), edges[2]], 1e-6)
    np.testing.assert_allclose(found.measured[0], np.where(lost, np.nan, edges[1]), 1e-6)
    assert np.isnan(found.measured[1]).all()
    assert found.left_out == [("bad", "it failed quality control")]
    assert match(read, [(s.name, *s.aliases) for s in found.sources], "series_uid")[1] == [None, 1]


def test_bids_derivatives_are_read_by_their_records(tmp_path):
    edges = simulated_edges(2)
    for session, row in zip("ab", edges, strict=True):
        folder, stem = tmp_path / f"sub-01/ses-{session}/dwi", f"sub-01_ses-{session}"
        write_result(folder, row, files={"connectome.tsv": f"{stem}_relmat.dense.tsv"})
        (folder / "connectome.tsv").rename(folder / f"{stem}_relmat.dense.tsv")
        (folder / "result.json").rename(folder / f"{stem}_result.json")
    cohort = join(read_networks([tmp_path]))
    assert cohort.people.tolist() == ["sub-01"] * 2
    np.testing.assert_allclose(cohort.edges, edges, 1e-6)


def test_a_measurement_on_another_atlas_is_never_set_beside_the_generated(tmp_path):
    atlas = {"regions": list("wxyz"), "missing_regions": ["z"]}
    write_result(tmp_path / "a", simulated_edges(1)[0], np.arange(1.0, 7), atlas=atlas)
    assert read_networks([tmp_path]).measured is None
    own = read_networks([tmp_path], Reading("measured"))
    np.testing.assert_array_equal(own.edges, [[1, 2, np.nan, 4, np.nan, np.nan]])
    assert own.regions == list("wxyz")


def test_a_newer_result_is_refused(tmp_path):
    record = {"format_version": 2, "qc": {"status": "pass"}}
    (tmp_path / "result.json").write_text(json.dumps(record))
    with pytest.raises(InputError, match="newer"):
        read_networks([tmp_path])


def test_matrix_files_are_aligned_by_region_and_an_empty_region_is_missing(tmp_path):
    matrix = to_matrix(np.array([1.0, 2, 0, 3, 0, 0]))
    write_matrices(tmp_path / "a.csv", matrix, list("wxyz"))
    write_matrices(tmp_path / "b.tsv", 2 * matrix[::-1, ::-1], list("zyxw"))
    expected = np.outer([1, 2], [1, 2, np.nan, 3, np.nan, np.nan])
    np.testing.assert_array_equal(read_networks([tmp_path]).edges, expected)
    kept = read_networks([tmp_path], Reading(empty_is_missing=False))
    np.testing.assert_array_equal(kept.edges, np.nan_to_num(expected))


def test_matrices_that_do_not_fit_are_refused(tmp_path, table, monkeypatch):
    np.save(tmp_path / "stack.npy", to_matrix(np.ones((3, 6))))
    with pytest.raises(InputError, match=r"3 matrices and .* 2 rows"):
        join(read_networks([tmp_path / "stack.npy"]), table("id,group a,x b,y"))
    for name, edges in (("a.npy", 6), ("b.npy", 10)):
        np.save(tmp_path / name, to_matrix(np.ones(edges)))
    with pytest.raises(InputError, match=r"b\.npy has 5 regions"):
        read_networks([tmp_path / "a.npy", tmp_path / "b.npy"])
    monkeypatch.setattr(networks, "MAX_VALUES", 10)
    with pytest.raises(InputError, match="over the limit"):
        read_networks([tmp_path / "stack.npy"])


def test_notes_speak_only_of_the_scans_that_are_used(table, tmp_path):
    statuses = {"a": "warn", "b": "pass", "stray": "warn", "other": "pass"}
    for (name, status), edges in zip(statuses.items(), simulated_edges(4), strict=True):
        bundle = {"bundle": "old" if name == "stray" else "new"}
        write_result(tmp_path / "results" / name, edges, edges, status, hashes=bundle)
    assert join(read_networks([tmp_path / "results"]), table("id,x a,1 b,2")).notes == [
        "Scans used in spite of a quality warning: 1.",
        "Left out other: it is not in the table; likewise 1 more.",
    ]
