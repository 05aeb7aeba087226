from dataclasses import replace

import numpy as np
import pytest
import torch

from connectome_runtime.errors import InputError
from connectome_training.gtg.config import PRESETS, Settings
from connectome_training.gtg.data import Graphs
from connectome_training.gtg.encoder import CrossTreeAggregator, TreeEncoder
from connectome_training.gtg.linear import fit_translation
from connectome_training.gtg.model import Networks
from connectome_training.gtg.objective import Objective
from connectome_training.gtg.train import cross_validate, train
from connectome_training.run import Run
from tests.gtg.support import cohort, distances, mae, symmetric

QUICK = Settings(steps=30)


def trained(*data, settings=QUICK, **more):
    return Networks.restore(train(Graphs.of(*data, **more), settings)).in_pytorch()


@pytest.fixture(scope="module")
def model():
    return trained(cohort(60))


def convolve(layers, features, adjacency):
    """The textbook GCN."""
    adjacency = adjacency + torch.eye(len(adjacency))
    norm = torch.diag(adjacency.sum(1) ** -0.5)
    for layer in layers:
        features = (norm @ adjacency @ norm @ layer.linear(features) + layer.bias).relu()
    return features


@pytest.mark.parametrize("preset", PRESETS)
def test_the_batched_tree_encoder_equals_a_gcn_on_each_subgraph(preset):
    settings, graphs = PRESETS[preset], torch.tensor(cohort(2)).float()
    members = torch.tensor(settings.subtrees.members(graphs.numpy()))
    encoder = TreeEncoder(24, settings)
    found = encoder(graphs, graphs, members.float())
    for index, (graph, inside) in enumerate(zip(graphs, members[:, 3], strict=True)):
        edges = graph[inside][:, inside]
        edges = edges if settings.extended else (edges > 0).float()
        expected = encoder.project(convolve(encoder.layers, graph[inside], edges).mean(0))
        torch.testing.assert_close(found[index, 3], expected)


def test_the_aggregator_equals_a_gcn_on_the_bipartite_graph():
    aggregator = CrossTreeAggregator(6, PRESETS["paper"])
    features, trees, members = (
        torch.randn(6, 6),
        torch.randn(3, 16),
        (torch.rand(3, 6) > 0.5).float(),
    )
    bipartite = torch.zeros(9, 9)
    bipartite[6:, :6], bipartite[:6, 6:] = members, members.T
    start = torch.cat([aggregator.from_nodes(features), aggregator.from_trees(trees)]).relu()
    expected = aggregator.project(convolve(aggregator.layers, start, bipartite)[:6])
    torch.testing.assert_close(aggregator(features[None], trees[None], members[None])[0], expected)


def test_the_paper_preset_has_the_papers_size_and_reaches_weights_above_one():
    source, target = distances(12, 35), 50 * distances(12, 35)
    checkpoint = train(Graphs.of(source, target), replace(PRESETS["paper"], epochs=15))
    networks = Networks.restore(checkpoint)
    unused = 32 * 16 + 16  # the authors also project the updated subtrees, which nothing reads
    assert sum(parameter.numel() for parameter in networks.parameters()) == 10_802 - unused
    assert mae(networks.in_pytorch().apply(source).matrices, target) < 0.7 * target.mean()


def test_reconstructs_new_people_from_their_embeddings_alone(model):
    unseen = cohort(10, seed=1)
    output = model.apply(unseen)
    assert mae(output.matrices, unseen) < 0.1 * mae(cohort(60).mean(0), unseen)
    assert np.mean((output.matrices > 0) == (unseen > 0)) > 0.99
    assert output.embeddings.shape == (10, 24, 16)
    assert np.array_equal(model.decode(output.embeddings), output.matrices)
    assert np.array_equal(output.matrices, symmetric(output.matrices))


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_any_scale_of_weights(model, scale):
    unseen = cohort(5, seed=1)
    usual_error = mae(model.apply(unseen).matrices, unseen)
    retrained = trained(scale * cohort(60)).apply(scale * unseen)
    assert (retrained.conversions == 1).all()
    for output in (retrained, model.apply(scale * unseen)):
        assert mae(output.matrices / scale, unseen) < 2 * usual_error + 1e-3


def test_negative_weights_survive():
    signs = symmetric(np.random.default_rng(0).choice([-1, 1], (24, 24)))
    unseen = signs * cohort(5, seed=1)
    assert mae(trained(signs * cohort()).apply(unseen).matrices, unseen) < 0.02


def test_super_resolution_learns_from_true_pairs_and_not_from_shuffled_ones():
    coarse, fine = distances(60, 8), distances(60, 20)
    truth = distances(20, 20, seed=1)
    true, shuffled = (
        mae(trained(coarse, target).apply(distances(20, 8, seed=1)).matrices, truth)
        for target in (fine, fine[::-1])
    )
    average = mae(fine.mean(0), truth)
    assert true < 0.3 * average
    assert shuffled == pytest.approx(average, rel=0.15)


def test_translation_is_not_fooled_by_a_persons_other_sessions():
    rng, people = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    edges = torch.tensor(rng.normal(size=(12, 50))[people]).float()
    unrelated = torch.tensor(symmetric(rng.normal(size=(12, 6, 6)))[people]).float()
    regression, _, _ = fit_translation(edges, unrelated, people, 16)
    fooled, _, _ = fit_translation(edges, unrelated, np.arange(36), 16)
    assert regression.down.norm() < fooled.down.norm()


def test_classifies_from_the_frozen_encoder():
    def labelled(seed):
        graphs, labels = cohort(40, seed=seed), np.array(["ill", "well"] * 20)
        graphs[::2, :6, :6] *= 0.3
        return graphs, labels

    (graphs, labels), (unseen, truth) = labelled(0), labelled(1)
    model = trained(graphs, labels=labels)
    assert np.mean(model.classify(model.embed(unseen)).predicted == truth) >= 0.9


def test_review_finds_a_weakened_region_and_passes_over_missing_ones(model):
    graphs = cohort(20, seed=1)
    assert sum(len(model.review(graph).unusual) > 0 for graph in graphs) <= 4
    damaged, missing = graphs[0].copy(), np.arange(24) == 9
    damaged[5] = damaged[:, 5] = 0.1 * damaged[5]
    damaged[9] = damaged[:, 9] = np.nan
    review = model.review(damaged, missing)
    assert review.unusual[0] == 5
    assert 9 not in review.unusual
    assert np.array_equal(np.isnan(review.scores), missing)
    assert np.array_equal(np.isnan(review.embedding).all(1), missing)
    assert np.isnan(review.reconstructed).sum() == 2 * 23
    assert np.nanmean(np.abs(review.reconstructed - damaged)) < 0.05
    assert model.review(1e5 * damaged, missing).unusual[0] == 5


@pytest.mark.parametrize(
    "graphs",
    [distances(3, 2), distances(4, 5), np.tile(cohort(1), (5, 1, 1)), cohort(8) > 1],
    ids=["two nodes", "fewer nodes than numbers", "all alike", "binary"],
)
def test_degenerate_data(graphs):
    settings = Settings(epochs=2)
    assert mae(trained(graphs, settings=settings).apply(graphs).matrices, graphs) < 0.02
    assert np.isfinite(trained(graphs, graphs, settings=settings).apply(graphs).matrices).all()


@pytest.mark.parametrize("branch", ["structure_branch", "weight_branch"])
def test_either_branch_can_be_left_out(branch):
    settings = replace(PRESETS["paper"], epochs=1, **{branch: False})
    checkpoint = train(Graphs.of(cohort(5)), settings)
    branches = {name.split(".")[1] for name in checkpoint.state if name.startswith("decoder")}
    assert branches == {"structure", "weight"} - {branch.removesuffix("_branch")}


def test_a_job_cut_off_before_its_checkpoint_repeats_no_work(tmp_path, monkeypatch):
    graphs = Graphs.of(cohort(8), cohort(8, nodes=6))
    first = train(graphs, Settings(epochs=2), Run(output=tmp_path / "m.pt"))
    monkeypatch.delattr(Networks, "solve_linear_paths")
    monkeypatch.setattr(Objective, "loss", None)
    second = train(graphs, Settings(epochs=2), Run(output=tmp_path / "m.pt"))
    torch.testing.assert_close(second.state, first.state, atol=0, rtol=0)


def test_cross_validation_beats_the_mean_in_every_fold():
    folds = cross_validate(Graphs.of(cohort(30)), 2, Settings(epochs=1))
    assert [fold["mae"] < 0.3 * fold["training_mean_mae"] for fold in folds] == [True, True]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"source": cohort(5), "target": cohort(4)}, "5 source graphs but 4 targets"),
        ({"source": cohort(5), "people": ["a"] * 5}, "at least 3 people, not 1"),
        ({"source": np.zeros((5, 4, 4))}, "no edges"),
        ({"source": cohort(6), "labels": ["a"] * 6}, "classes need at least two"),
    ],
)
def test_unusable_data_is_refused(data, message):
    with pytest.raises(InputError, match=message):
        train(Graphs.of(**data))
