import networkx as nx
import numpy as np
import pytest

from connectome_runtime.inference.subtrees import Subtrees, entropy
from tests.gtg.support import cohort, symmetric


def test_entropy_by_hand():
    # Strengths are 3, 1, 2 and 0, so node 0 weighs its neighbours as 1 * 1 to 2 * 2.
    graph = symmetric(np.array([[0, 1, 2, 0], [0] * 4, [0] * 4, [0] * 4], float))
    assert entropy(graph) == pytest.approx([-0.2 * np.log2(0.2) - 0.8 * np.log2(0.8), 0, 0, 0])


def test_weights_choose_the_roots_of_complete_graphs():
    graphs = symmetric(np.random.default_rng(0).lognormal(size=(20, 12, 12)))
    members = Subtrees(count=1, branches=2).members(graphs)[:, 0]
    roots = entropy(graphs).argmax(1)
    assert len(set(roots)) > 5
    for graph, root, found in zip(graphs, roots, members, strict=True):
        assert set(np.flatnonzero(found)) == {root, *np.argsort(graph[root])[-2:]}
    assert (Subtrees(count=1, branches=2).members(1e6 * graphs)[:, 0] == members).all()


@pytest.mark.parametrize("hops", [1, 2, 3])
def test_subtrees_are_breadth_first_searches(hops):
    graph = cohort(1)[0]
    graph[graph < 3] = 0
    roots = np.argsort(-entropy(graph).round(5), kind="stable")[:5]
    members = Subtrees(5, hops, None).members(graph[None])[0]
    for root, found in zip(roots, members, strict=True):
        expected = nx.ego_graph(nx.from_numpy_array(graph), root, hops)
        assert set(np.flatnonzero(found)) == set(expected)


def test_ties_go_to_the_lower_index_and_empty_graphs_have_bare_roots():
    trees = Subtrees(count=15, branches=2)
    binary, empty = trees.members(np.stack([1 - np.eye(5), np.zeros((5, 5))]))
    assert [np.flatnonzero(row).tolist() for row in binary[[0, 4]]] == [[0, 1, 2], [0, 1, 4]]
    assert binary.sum(1).max() == trees.largest(5)
    assert (empty == np.eye(5)).all()
