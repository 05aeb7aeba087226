from dataclasses import replace

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from connectome_export import bundling
from connectome_runtime.analysis.edges import ends, to_matrix
from connectome_runtime.errors import InputError
from connectome_runtime.inference.classifier import classify
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_training.checkpoint import Checkpoint
from connectome_training.classifier.ensemble import Design
from connectome_training.classifier.model import GraphClassifier
from connectome_training.classifier.train import Examples, cross_validate, predict, train
from connectome_training.cli import main

NODES = 12
REGIONS = [f"region {number}" for number in range(NODES)]
QUICK = Design(members=2, epochs=25)


def cohort(people, classes="ab", seed=0, effect=0.5):
    """Each class but the first has one region weakened, a different one for each."""
    labels = np.resize(list(classes), people)
    edges = np.random.default_rng(seed).lognormal(5, 0.2, (people, NODES * (NODES - 1) // 2))
    for region, label in enumerate(classes[1:]):
        edges[np.ix_(labels == label, (ends(edges.shape[1]) == region).any(0))] *= effect
    return Examples(to_matrix(edges), labels, np.arange(people))


def accuracy(probabilities, examples):
    return np.mean(np.unique(examples.labels)[probabilities.argmax(1)] == examples.labels)


def test_the_network_follows_the_papers_algorithm():
    torch.manual_seed(0)
    model = GraphClassifier(5, 3, 2, hidden=4, layers=2).double().requires_grad_(False)
    rng = np.random.default_rng(0)
    weights, features = to_matrix(rng.random(10)), rng.normal(size=(5, 3))

    def mish(x):
        return x * np.tanh(np.log1p(np.exp(x)))

    root = np.diag((weights + np.eye(5)).sum(1) ** -0.5)
    a, h, pooled = root @ (weights + np.eye(5)) @ root, features, []
    for layer in model.layers:
        h = mish(a @ mish(a @ h @ layer.first.weight.numpy().T) @ layer.second.weight.numpy().T)
        pooled.append(h.mean(0))
    expected = model.head.weight.numpy() @ np.concatenate(pooled) + model.head.bias.numpy()
    found = model(torch.tensor(weights)[None], torch.tensor(features)[None])
    np.testing.assert_allclose(found[0], expected)


@pytest.mark.parametrize("depth", [0, 2, 4])
def test_each_depth_learns_three_classes(depth):
    checkpoint = train(cohort(60, "abc"), Design((depth,), members=2, epochs=80))
    unseen = cohort(60, "abc", seed=1)
    assert accuracy(predict(checkpoint, unseen.matrices), unseen) > 0.85


def test_the_units_of_the_weights_do_not_matter():
    examples = cohort(20)
    small = replace(examples, matrices=examples.matrices * 1e-6)
    first, second = (predict(train(e, QUICK), e.matrices) for e in (examples, small))
    np.testing.assert_allclose(first, second, atol=0.01)


def test_cross_validation_cannot_win_by_recognising_a_person():
    repeated = cohort(30, effect=1)[np.repeat(np.arange(30), 6)]
    design = Design((0,), members=2, epochs=60, noise=0)
    assert accuracy(cross_validate(repeated, 3, design), repeated) < 0.7
    leaky = replace(repeated, people=np.arange(180))
    assert accuracy(cross_validate(leaky, 3, design), leaky) > 0.8


def test_too_few_people_are_refused():
    with pytest.raises(InputError, match="at least 2 people each, and has a: 2, b: 1"):
        train(cohort(3))


def test_the_command_cross_validates_and_writes_a_checkpoint(tmp_path):
    examples = cohort(24)
    np.save(tmp_path / "stack.npy", examples.matrices)
    (tmp_path / "table.csv").write_text("\n".join(["diagnosis", *examples.labels]))
    arguments = ["classifier", tmp_path / "stack.npy", "-p", tmp_path / "table.csv", "--quiet"]
    options = ["--folds", 2, "--epochs", 12, "-o", tmp_path / "model.pt"]
    result = CliRunner().invoke(main, list(map(str, [*arguments, *options])))
    assert result.exit_code == 0, result.output or result.exception
    assert "Always the largest group: accuracy 0.500" in result.output
    checkpoint = Checkpoint.load(tmp_path / "model.pt")
    assert checkpoint.trained_on["people"] == {"a": 12, "b": 12}
    assert checkpoint.trained_on["heldout"]["Cross-validated"]["accuracy"] > 0.85


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classifier")
    checkpoint = train(replace(cohort(30), regions=REGIONS), replace(QUICK, depths=(1, 0)))
    checkpoint.save(folder / "model.pt")
    recipes = bundling.read_recipes([folder / "model.pt"])
    return checkpoint, bundling.export(recipes, folder / "bundle", base=None).bundle


def test_the_runtime_agrees_with_pytorch_also_where_a_region_is_missing(exported):
    checkpoint, bundle = exported
    unseen = cohort(300, seed=1)
    unseen.matrices[::3, 5] = unseen.matrices[::3, :, 5] = np.nan
    found = classify(unseen.matrices, bundle, CpuRunner(), REGIONS)
    np.testing.assert_allclose(found.probabilities, predict(checkpoint, unseen.matrices), atol=1e-5)
    assert np.mean(found.predicted == unseen.labels) > 0.9


def test_the_runtime_refuses_matrices_of_another_kind(exported):
    bundle, matrices = exported[1], cohort(2).matrices
    with pytest.raises(InputError, match="takes 12 regions"):
        classify(matrices[:, 1:, 1:], bundle, CpuRunner())
    with pytest.raises(InputError, match="same units"):
        classify(matrices / 100, bundle, CpuRunner())
    with pytest.raises(InputError, match="same order"):
        classify(matrices, bundle, CpuRunner(), REGIONS[::-1])
