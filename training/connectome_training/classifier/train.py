"""Training the classifier on existing matrices, and testing it on people it has not seen."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from connectome_runtime.errors import InputError
from connectome_runtime.inference.classifier import graph_inputs, mean_weights
from connectome_training import loop, splits
from connectome_training.checkpoint import Checkpoint
from connectome_training.classifier.ensemble import Design, Ensemble
from connectome_training.run import Run

BATCH = 64
DEFAULT = Design()


@dataclass(frozen=True, eq=False)
class Examples:
    matrices: np.ndarray  # [n, N, N], NaN where missing
    labels: np.ndarray
    people: np.ndarray
    regions: Sequence[str] | None = None

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)(self.matrices[rows], self.labels[rows], self.people[rows], self.regions)

    def sizes(self) -> dict[str, int]:
        """The number of people in each class, in the order of the model's outputs."""
        return {str(c): len(set(self.people[self.labels == c])) for c in np.unique(self.labels)}

    def units(self) -> tuple[np.ndarray, np.ndarray]:
        """For each example, a number for its person in its class, and the index of that class."""
        label = np.unique(self.labels, return_inverse=True)[1]
        return np.unique(self.people, return_inverse=True)[1] * (label.max() + 1) + label, label

    def require(self, people: int) -> None:
        sizes = self.sizes()
        if len(sizes) < 2 or min(sizes.values()) < people:
            found = ", ".join(f"{name or 'no group'}: {n}" for name, n in list(sizes.items())[:10])
            raise InputError(
                f"this needs two or more groups of at least {people} people each, and has {found};"
                " check --group, or empty the cells of a rare group"
            )


def train(
    examples: Examples,
    design: Design = DEFAULT,
    seed: int = 0,
    run: Run | None = None,
    stage: str = "final",
) -> Checkpoint:
    """Fit every model of the ensemble, each stopped early by an inner fold of people."""
    run = run or Run()
    examples.require(2)
    sizes, nodes = examples.sizes(), examples.matrices.shape[-1]
    # No more folds than the rarest class has people, so that each fold judges by all classes.
    members = min(design.members, *sizes.values())
    folds = splits.cross_validation(examples.people, members, examples.labels, seed)
    jobs = [(depth, index) for depth in design.depths for index in range(members)]
    depths = [depth for depth, _ in jobs]
    torch.manual_seed(seed)
    ensemble = Ensemble(nodes, len(sizes), depths, design.hidden)
    inputs = graph_inputs(examples.matrices)
    tensors = [torch.from_numpy(array) for array in inputs.values()]
    ensemble.calibrate(*tensors)
    data = [tensor.to(run.device) for tensor in (*ensemble.graph(*tensors), *_targets(examples))]
    for model, (depth, index) in zip(ensemble.models, jobs, strict=True):
        # A step of Adam moves a linear head's output in proportion to its number of inputs.
        rate = 0.003 if depth else 0.01 / nodes
        schedule = loop.Schedule(
            design.epochs, BATCH, rate, anneal=False, patience=15, seed=seed * members + index
        )
        name = f"{stage}, {f'{depth}-layer GCN' if depth else 'linear head'} {index + 1}"
        _fit(model, data, folds[index], schedule, design.noise, run, name)
    means = mean_weights(**inputs)
    config = {
        "nodes": nodes,
        "classes": list(sizes),
        "depths": depths,
        "hidden": design.hidden,
        "regions": examples.regions and list(examples.regions),
        "mean_weights": [float(means.min()), float(means.max())],
    }
    trained_on = {"matrices": len(examples.matrices), "people": sizes}
    return Checkpoint("classifier", config, ensemble.cpu().state_dict(), trained_on)


def predict(checkpoint: Checkpoint, matrices: np.ndarray) -> np.ndarray:
    """Probabilities [n, classes], computed by PyTorch."""
    ensemble = Ensemble.load(checkpoint)
    batches = (graph_inputs(matrices[i : i + BATCH]) for i in range(0, len(matrices), BATCH))
    with torch.no_grad():
        return np.concatenate([ensemble(*map(torch.from_numpy, b.values())) for b in batches])


def cross_validate(
    examples: Examples, folds: int, design: Design = DEFAULT, seed: int = 0, run: Run | None = None
) -> np.ndarray:
    """Each example's probabilities from an ensemble that never saw that person.

    The scaling and the early stopping use the training people alone, so this is nested.
    """
    examples.require(3 if folds > 2 else 4)  # so that two of each are left to train on
    probabilities = np.empty((len(examples.labels), len(examples.sizes())))
    outer = splits.cross_validation(examples.people, folds, examples.labels, seed)
    for number, fold in enumerate(outer, 1):
        checkpoint = train(examples[fold.train], design, seed, run, f"fold {number}")
        probabilities[fold.test] = predict(checkpoint, examples.matrices[fold.test])
    return probabilities


def _targets(examples: Examples) -> tuple[Tensor, Tensor]:
    """Class indices, and weights by which each class, and each person in it, counts the same."""
    unit, label = examples.units()
    weights = 1 / np.bincount(unit)[unit]
    weights /= np.bincount(label, weights)[label]
    return torch.from_numpy(label), torch.from_numpy(weights / weights.mean()).float()


def _fit(
    model: nn.Module,
    data: list[Tensor],
    split: splits.Split,
    schedule: loop.Schedule,
    noise: float,
    run: Run,
    stage: str,
) -> None:
    training, validation = torch.from_numpy(split.train), torch.from_numpy(split.test)

    def losses(rows: Tensor) -> Tensor:
        adjacency, features, labels, weights = (tensor[rows] for tensor in data)
        if model.training:
            features = features + noise * torch.randn_like(features)
        return weights * cross_entropy(model(adjacency, features), labels, reduction="none")

    loop.fit(
        model,
        lambda batch: {"loss": losses(training[batch]).mean()},
        len(training),
        schedule,
        lambda: {"loss": torch.cat([losses(rows) for rows in validation.split(BATCH)]).mean()},
        run,
        stage,
    )
