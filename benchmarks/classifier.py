"""The classifier on real labelled graphs, beside logistic regression on the same folds.

python -m benchmarks.classifier [ablations] [sets]
"""

import sys
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

from benchmarks.common import SHARED, table
from connectome_runtime.analysis.classification import scores, standardised
from connectome_runtime.analysis.edges import to_edges
from connectome_runtime.io.tables import read_table
from connectome_training import splits
from connectome_training.classifier.ensemble import Design
from connectome_training.classifier.train import Examples, cross_validate

FOLDS = 5
REPEATS = 10
SHUFFLES = 8
# The set, its array, and how often it is split.
OTHER_SETS = [
    ("lausanne_scz83", "fc", 3),
    ("barcelona_ms76", "fa", 1),
    ("abide_morph35", "view0", 1),
    ("ucla_autism264", "sc", 1),
]
HEADER = ["Splits", "Accuracy", "SD", "Precision", "Recall", "F1", "AUC"]

Method = Callable[[Examples, int], np.ndarray]  # with a seed, to heldout probabilities


def load(name: str, array: str) -> Examples:
    folder = SHARED / "graphs" / name
    subjects = read_table(folder / "subjects.csv")
    matrices = np.load(folder / "matrices.npz")[array]
    return Examples(matrices, np.array(subjects.text("label")), np.array(subjects.text("id")))


def network(design: Design) -> Method:
    return lambda examples, seed: cross_validate(examples, FOLDS, design, seed)


def logistic(examples: Examples, seed: int) -> np.ndarray:
    edges, probabilities = to_edges(examples.matrices), np.empty((len(examples.labels), 2))
    for fold in splits.cross_validation(examples.people, FOLDS, examples.labels, seed):
        features = standardised(edges, fold.train)
        model = LogisticRegression(max_iter=1000).fit(
            features[fold.train], examples.labels[fold.train]
        )
        probabilities[fold.test] = model.predict_proba(features[fold.test])
    return probabilities


def majority(examples: Examples, seed: int) -> np.ndarray:
    return np.tile(np.array(list(examples.sizes().values()), float), (len(examples.labels), 1))


def measure(method: Method, examples: Examples, repeats: int, shuffle: bool = False) -> list:
    results = []
    for seed in range(repeats):
        if shuffle:
            labels = np.random.default_rng(seed).permutation(examples.labels)
            examples = replace(examples, labels=labels)
        probabilities, classes = method(examples, seed), np.unique(examples.labels)
        found = scores(examples.labels, classes[probabilities.argmax(1)])
        auc = roc_auc_score(examples.labels == classes[1], probabilities[:, 1])
        results.append((found.accuracy, found.precision, found.recall, found.f1, auc))
    accuracy, *others = (f"{mean:.3f}" for mean in np.mean(results, 0))
    return [
        repeats,
        accuracy,
        f"{np.std(results, 0, ddof=1)[0]:.3f}" if repeats > 1 else "",
        *others,
    ]


def ablation_rows():
    examples = load("lausanne_scz83", "sc")
    methods = {
        "Default: 3-layer GCN and linear head": network(Design()),
        "Logistic regression": logistic,
        "Largest group": majority,
        "Linear head alone": network(Design(depths=(0,))),
    }
    for name, method in methods.items():
        yield [name, *measure(method, examples, REPEATS)]
    for depth in (2, 3, 4):
        yield [f"{depth}-layer GCN alone", *measure(network(Design(depths=(depth,))), examples, 3)]
    shuffled = measure(network(Design()), examples, SHUFFLES, shuffle=True)
    yield ["Default, labels shuffled", *shuffled]


def set_rows():
    methods = {"Default": network(Design()), "Logistic": logistic, "Largest group": majority}
    for name, array, repeats in OTHER_SETS:
        examples = load(name, array)
        for method_name, method in methods.items():
            yield [f"{name} {array}", method_name, *measure(method, examples, repeats)]


if __name__ == "__main__":
    parts = sys.argv[1:] or ["ablations", "sets"]
    if "ablations" in parts:
        table(["lausanne_scz83 sc", *HEADER], ablation_rows())
    if "sets" in parts:
        table(["Set", "Method", *HEADER], set_rows())
