"""Training GraphTreeGen."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import torch

from connectome_runtime.analysis.edges import to_edges
from connectome_runtime.errors import InputError
from connectome_runtime.inference.gtg import Specification, level
from connectome_training.checkpoint import Checkpoint
from connectome_training.gtg.config import Settings
from connectome_training.gtg.data import Graphs
from connectome_training.gtg.head import fit_head
from connectome_training.gtg.model import Networks
from connectome_training.gtg.norms import fit_norms
from connectome_training.gtg.objective import Objective
from connectome_training.loop import Schedule, fit
from connectome_training.run import Run
from connectome_training.splits import Split, cross_validation, hold_out

LEAST_PEOPLE = 3


def train(
    graphs: Graphs, settings: Settings | None = None, run: Run | None = None, name: str = ""
) -> Checkpoint:
    """Train on most people and validate on the rest.

    The extended model is then trained again on everyone, for as many epochs as validated best,
    since its linear paths gain from every person. `name` sets apart several trainings of one run.
    """
    settings, run = settings or Settings(), run or Run()
    people = len(set(graphs.people))
    if people < LEAST_PEOPLE:
        raise InputError(f"training needs graphs of at least {LEAST_PEOPLE} people, not {people}")
    if graphs.labels is not None and not 2 <= len(set(graphs.labels)) <= people / 2:
        raise InputError(
            f"the labels have {len(set(graphs.labels))} values; classes need at least two, and"
            " several people in each"
        )
    split = hold_out(graphs.people, 0.2, graphs.labels, settings.seed)
    epochs = settings.epochs
    if epochs is None:
        epochs = math.ceil(settings.steps / math.ceil(len(split.train) / settings.batch_size))
    networks, best_epoch = _fit(graphs, split, epochs, settings, run, f"{name}validated")
    validation = score(networks, graphs, split)
    if settings.extended:
        del networks
        everyone = Split(np.arange(len(graphs.source)), np.arange(0))
        networks, _ = _fit(graphs, everyone, best_epoch, settings, run, f"{name}everyone")
    networks.arrays["usual_source"] = np.median(graphs.source, axis=0)
    networks.arrays["mean_target"] = graphs.wanted.mean(axis=0)
    if graphs.target is None:
        norms = fit_norms(networks.in_pytorch(), graphs.source, graphs.people)
        networks.arrays |= {f"healthy_{name}": array for name, array in vars(norms).items()}
    return networks.checkpoint(
        {"graphs": len(graphs.source), "people": people, "validation": validation}
    )


def cross_validate(
    graphs: Graphs, folds: int, settings: Settings | None = None, run: Run | None = None
) -> list[dict[str, float]]:
    """The `score` of a whole training without each fold of people, on that fold."""
    settings = settings or Settings()
    splits = cross_validation(graphs.people, folds, graphs.labels, settings.seed)
    checkpoints = (
        train(graphs[split.train], settings, run, f"fold {number}, ")
        for number, split in enumerate(splits, 1)
    )
    return [score(Networks.restore(c), graphs, s) for c, s in zip(checkpoints, splits, strict=True)]


def score(networks: Networks, graphs: Graphs, split: Split) -> dict[str, float]:
    """On the people left out, beside the trivial answers. Errors are in the user's units."""
    model, wanted = networks.in_pytorch(), to_edges(graphs.wanted[split.test])
    output = model.apply(graphs.source[split.test])
    guesses = {"mae": output.matrices, "training_mean_mae": graphs.wanted[split.train].mean(0)}
    scores = {name: float(np.abs(to_edges(g) - wanted).mean()) for name, g in guesses.items()}
    if graphs.labels is not None:
        truth = graphs.labels[split.test]
        ((largest, _),) = Counter(graphs.labels[split.train]).most_common(1)
        scores["accuracy"] = float(np.mean(model.classify(output.embeddings).predicted == truth))
        scores["majority_accuracy"] = float(np.mean(truth == largest))
    return scores


def _fit(
    graphs: Graphs, split: Split, epochs: int, settings: Settings, run: Run, stage: str
) -> tuple[Networks, int]:
    """The networks, and the epoch whose weights they have."""
    torch.manual_seed(settings.seed)
    networks = Networks(_specify(graphs, split.train, settings), settings)
    objective = Objective(networks, graphs, split, run, stage)
    schedule = Schedule(
        epochs,
        settings.batch_size,
        settings.learning_rate,
        anneal=settings.extended,
        validate_every=1 + epochs // 40,
        seed=settings.seed,
    )
    validate = objective.validate if len(split.test) else None
    curve = fit(networks, objective.loss, len(split.train), schedule, validate, run, stage)
    if graphs.labels is not None:
        embeddings = networks.in_pytorch().embed(graphs.source)[split.train]
        classes, head = fit_head(embeddings, graphs.labels[split.train], run, f"{stage}, labels")
        networks.specification = replace(networks.specification, classes=classes)
        networks.arrays |= head
    best = min(curve, key=lambda row: row.get("validation_loss", math.inf), default={"epoch": 0})
    return networks, int(best["epoch"]) if validate else epochs


def _specify(graphs: Graphs, rows: np.ndarray, settings: Settings) -> Specification:
    def mean_weight(stack: np.ndarray, name: str) -> float:
        edges = sum(np.count_nonzero(stack[row]) for row in rows)
        if not edges:
            raise InputError(f"the {name} graphs have no edges")
        return float(level(stack)[rows].sum() * stack[0].size / edges)

    levels = level(graphs.source)[rows]
    return Specification(
        nodes=graphs.source.shape[1],
        target_nodes=graphs.wanted.shape[1],
        translates=graphs.target is not None,
        subtrees=settings.subtrees,
        unit=mean_weight(graphs.source, "source"),
        target_unit=mean_weight(graphs.wanted, "target"),
        levels=np.quantile(levels[levels > 0], [0, 0.5, 1]).tolist(),
        signed=bool(graphs.wanted.min(axis=(1, 2))[rows].min() < 0),
        regions=graphs.regions and list(graphs.regions),
        target_regions=graphs.target_regions and list(graphs.target_regions),
    )
