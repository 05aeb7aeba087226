import numpy as np
import pytest

from connectome_runtime.analysis import metrics
from connectome_runtime.errors import InputError
from tests.gtg import reference


def awkward_graphs(nodes=12):
    rng = np.random.default_rng(0)
    shape, line = (nodes, nodes), rng.random(nodes)
    halves = np.arange(nodes) < 5
    graphs = {
        "dense": rng.random(shape),
        "sparse counts, with tied paths": rng.integers(1, 4, shape) * (rng.random(shape) < 0.4),
        "distances on a line": np.abs(line[:, None] - line),
        "heavy tails": rng.lognormal(5, 3, shape),
        "tiny": 1e-9 * rng.random(shape),
        "two components": rng.random(shape) * (halves[:, None] == halves),
        "an isolated node": rng.random(shape) * (np.arange(nodes) != 3)[:, None],
        "a star, on which power iteration swings": 1e3 * np.eye(nodes, 1) * np.ones(shape),
        "a path": np.eye(nodes, k=1),
        "empty": np.zeros(shape),
    }
    graphs["an isolated node"][:, 3] = 0
    upper = np.triu(list(graphs.values()), 1)
    return upper + upper.transpose(0, 2, 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", metrics.NODE_MEASURES)
def test_measures_equal_networkx(name):
    graphs = awkward_graphs()
    expected = [reference.measure(name, graph) for graph in graphs]
    np.testing.assert_allclose(metrics.NODE_MEASURES[name](graphs), expected, rtol=1e-6, atol=1e-14)


@pytest.mark.parametrize("name", sorted(set(metrics.NODE_MEASURES) - {"bc"}))
def test_negative_weights_too(name):
    upper = np.triu(np.random.default_rng(1).normal(0.4, 0.4, (10, 10)), 1)
    graph = upper + upper.T
    found = metrics.NODE_MEASURES[name](graph[None])[0]
    np.testing.assert_allclose(found, reference.measure(name, graph), rtol=1e-6)


def test_scores_in_chunks_and_against_one_prediction(monkeypatch):
    monkeypatch.setattr(metrics, "CHUNK_VALUES", 3 * 144)
    true = awkward_graphs()
    for predicted in (true[::-1], true[:1]):
        found = metrics.score(predicted, true)
        assert tuple(found) == metrics.METRICS
        for index in (0, 4, 9):
            expected = reference.score(predicted[index % len(predicted)], true[index])
            assert {name: found[name][index] for name in found} == pytest.approx(expected)


def test_unequal_stacks_are_refused():
    with pytest.raises(InputError, match=r"shape \[2, 12, 12\] against \[10, 12, 12\]"):
        metrics.score(awkward_graphs()[:2], awkward_graphs())


def test_the_published_scores_of_the_training_mean(shared):
    folder = shared / "graphs" / "abide_morph35"
    label, split = np.loadtxt(folder / "subjects.csv", str, delimiter=",", usecols=(1, 3))[1:].T
    graphs, split = np.load(folder / "matrices.npz")["view0"][label == "ASD"], split[label == "ASD"]
    found = metrics.score(graphs[split == "train"].mean(0), graphs[split == "heldout"])
    expected = [0.0367, 0.0005, 0.0838, 0.0189, 0.0073, 0.0037, 0.0075, 0.0148, 0.0617, 5.68]
    assert [v.mean() for v in found.values()] == pytest.approx(expected, abs=5e-5, rel=5e-3)
