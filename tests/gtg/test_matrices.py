import networkx as nx
import numpy as np
import pytest
import scipy.io
import scipy.sparse

from connectome_runtime.errors import InputError
from connectome_runtime.io.matrices import (
    SUFFIXES,
    Matrices,
    as_graphs,
    read_all,
    read_matrices,
    write_matrices,
)
from tests.gtg.support import cohort

GRAPH = np.array([[0, 1.5, 20], [1.5, 0, 3], [20, 3, 0]])
NAMES = ("A l", "B", "C")
TEXTS = {
    "tabs": ("0\t1.5\t20\n1.5\t0\t3\n20\t3\t0\n", None),
    "MATLAB -ascii": ("   0.0e+00   1.5e+00   2e+01\n   1.5 0 3\n  20   3   0\n", None),
    "MRtrix": ("# command_history: tck2connectome a, b\n7,1.5,20\n0,8,3\n0,0,9\n", None),
    "a lower triangle": ("1\n1.5,1\n20,3,1\n", None),
    "an empty diagonal": (",1.5,20\n1.5,,3\n20,3,\n", None),
    "Fisher's z": ("Inf,1.5,20\n1.5,Inf,3\n20,3,Inf\n", None),
    "pandas": (",0,1,2\n0,0,1.5,20\n1,1.5,0,3\n2,20,3,0\n", None),
    "pandas, no index": ("0,1,2\n0,1.5,20\n1.5,0,3\n20,3,0\n", None),
    "numbered rows": ("1,0,1.5,20\n2,1.5,0,3\n3,20,3,0\n", None),
    "names above": ("A l,B,C\n0,1.5,20\n1.5,0,3\n20,3,0\n", NAMES),
    "names beside": ("A l,0,1.5,20\nB,1.5,0,3\nC,20,3,0\n", NAMES),
    "R": ('"A l" "B" "C"\n"A l" 0 1.5 20\n"B" 1.5 0 3\n"C" 20 3 0\n', NAMES),
    "German Excel": ("\ufeff;A l;B;C\r\nA l;0;1,5;20\r\nB;1,5;0;3\r\nC;20;3;0\r\n;;;\r\n", NAMES),
    "a title": ("Scan 7,,,\n,,,\nroi,A l,B,C\nA l,0,1.5,20\nB,1.5,0,3\nC,20,3,0\nmm3,,,\n", NAMES),
    "sorted rows": (",A l,B,C\nC,20,3,0\nB,1.5,0,3\nA l,0,1.5,20\n", NAMES),
    "a named upper triangle": (",A l,B,C\nA l,,1.5,20\nB,,,3\nC,,,\n", NAMES),
    "a named lower triangle": (",A l,B,C\nA l,,,\nB,1.5,,\nC,20,3,\n", NAMES),
}


@pytest.mark.parametrize("form", TEXTS)
def test_text_as_people_save_it(tmp_path, form):
    text, names = TEXTS[form]
    (tmp_path / "a.csv").write_bytes(text.encode())
    found = read_matrices(tmp_path / "a.csv")
    assert (found.weights.tolist(), found.regions) == ([GRAPH.tolist()], names)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("0,1,2\n1,0,3\n2,4,0\n", "not symmetric: row 2, column 3 is 3, but row 3, column 2 is 4"),
        ("0,1,nan\n1,0,3\nnan,3,0\n", "row 1, column 3 is NaN"),
        ("0,1,2\n1,0,x\n2,3,0\n", "line 2, column 3: expected a number, found 'x'"),
        ("0,1,2\nx,0,3\n2,3,0\n", "line 2, column 1: expected a number, found 'x'"),
        ("0,5,2\n5,0\n2,3,0\n", "line 2 has 2 values, but there are 3 rows"),
        ("0,5,2,1\n5,0,3,1\n2,3,0,1\n", "must be square"),
        ("a,b\n", "fewer than two rows"),
        ("", "is empty"),
    ],
)
def test_faulty_text_is_refused_by_its_cause(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_matrices(tmp_path / "a.csv")


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_round_trip(tmp_path, suffix):
    path, names = tmp_path / f"a{suffix}", ("Gyrus, <left> & é", 'the "B"', "C")
    write_matrices(path, -1e-9 * GRAPH, names)
    found = read_matrices(path)
    np.testing.assert_allclose(found.weights, [-1e-9 * GRAPH])
    assert found.regions == (None if suffix == ".npy" else names)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat"])
@pytest.mark.parametrize("count", [2, 6])
def test_stacks_even_of_as_many_graphs_as_nodes(tmp_path, suffix, count):
    write_matrices(tmp_path / f"a{suffix}", cohort(count, 6))
    assert np.array_equal(read_matrices(tmp_path / f"a{suffix}").weights, cohort(count, 6))


def test_names_stay_text_in_a_spreadsheet(tmp_path):
    write_matrices(tmp_path / "a.csv", GRAPH, ("=1+1", "B", "C"))
    assert (tmp_path / "a.csv").read_text().startswith(",'=1+1,B,C\n'=1+1,0,1.5,20\n")


def test_matlab_forms(tmp_path):
    cells = np.empty(2, object)
    cells[:] = [GRAPH, 2 * GRAPH]
    content = {"age": 3.0, "study": {"sc": scipy.sparse.csc_array(GRAPH)}, "cells": cells}
    scipy.io.savemat(tmp_path / "a.mat", content)
    assert np.array_equal(read_matrices(tmp_path / "a.mat:study.sc").weights, [GRAPH])
    assert np.array_equal(read_matrices(tmp_path / "a.mat", "cells").weights, [GRAPH, 2 * GRAPH])
    with pytest.raises(InputError, match=r"a\.mat:NAME, with one of: study\.sc, cells"):
        read_matrices(tmp_path / "a.mat")
    (tmp_path / "new.mat").write_bytes(b"MATLAB 7.3".ljust(124) + b"\0\2IM" + bytes(400))
    with pytest.raises(InputError, match="save it with -v7"):
        read_matrices(tmp_path / "new.mat")


def test_graphml_to_and_from_networkx(tmp_path):
    graph = nx.Graph()
    graph.add_nodes_from((n, {"dn_name": NAMES[i]}) for n, i in (("10", 2), ("2", 1), ("1", 0)))
    graph.add_weighted_edges_from(
        [("1", "2", 1.5), ("10", "1", 20), ("2", "10", 3)], "fibres", fa=0.5
    )
    nx.write_graphml(graph, tmp_path / "a.graphml")
    found = read_matrices(tmp_path / "a.graphml:fibres")
    assert (found.weights.tolist(), found.regions) == ([GRAPH.tolist()], NAMES)
    with pytest.raises(InputError, match="which edge attribute"):
        read_matrices(tmp_path / "a.graphml")
    write_matrices(tmp_path / "b.graphml", GRAPH, NAMES)
    assert np.array_equal(nx.to_numpy_array(nx.read_graphml(tmp_path / "b.graphml")), GRAPH)


@pytest.mark.parametrize("suffix", [".npy", ".npz", ".mat", ".graphml"])
@pytest.mark.parametrize("kept", [0, 5, 100, -30])
def test_files_cut_short_are_refused(tmp_path, suffix, kept):
    path = tmp_path / f"a{suffix}"
    write_matrices(path, GRAPH)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match=path.name):
        read_matrices(path)


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "a.npy", GRAPH.astype(object))
    with pytest.raises(InputError, match="no plain array"):
        read_matrices(tmp_path / "a.npy")
    np.savez(tmp_path / "a.npz", sc=GRAPH, ids=np.array([{}], object))
    assert np.array_equal(read_matrices(tmp_path / "a.npz").weights, [GRAPH])


def test_checks_leave_the_callers_array_alone_and_name_the_faulty_matrix():
    stack = np.stack([GRAPH + np.eye(3), GRAPH])
    assert np.array_equal(as_graphs(stack), [GRAPH, GRAPH])
    assert stack[0].trace() == 3
    stack[1, 0] = stack[1, :, 0] = np.nan
    assert np.isnan(as_graphs(stack, missing=True)).sum() == 4
    with pytest.raises(InputError, match="matrix 2 of 2: row 1, column 2 is NaN"):
        as_graphs(stack)
    with pytest.raises(InputError, match=r"shape \[3, 2\]"):
        as_graphs(GRAPH[:, :2])


def test_a_nan_among_zeros_is_not_taken_for_an_empty_triangle():
    sparse = np.zeros((4, 4))
    sparse[0, 1], sparse[1, 0] = 2, np.nan
    with pytest.raises(InputError, match="NaN"):
        as_graphs(sparse)


def test_files_are_aligned_by_region_name(tmp_path):
    write_matrices(tmp_path / "a.tsv", GRAPH, NAMES)
    write_matrices(tmp_path / "b.csv", GRAPH[::-1, ::-1], NAMES[::-1])
    found, names = read_all([tmp_path])
    assert np.array_equal(found.weights, [GRAPH, GRAPH])
    assert names == [str(tmp_path / "a.tsv"), str(tmp_path / "b.csv")]
    with pytest.raises(InputError, match="another order, and none called 'D'"):
        Matrices(GRAPH[None], NAMES).in_order(("C", "B", "D"), "a.tsv")
