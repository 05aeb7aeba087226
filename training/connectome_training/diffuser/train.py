"""Joint training, validated on people whom the model has not seen."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

import numpy as np
import torch

from connectome_runtime.errors import InputError
from connectome_training.checkpoint import Checkpoint
from connectome_training.data.cohort import Cohort
from connectome_training.data.example import Example
from connectome_training.data.prior import Prior
from connectome_training.data.sources import Source
from connectome_training.diffuser import evaluate
from connectome_training.diffuser.config import Config
from connectome_training.diffuser.evaluate import Prediction, predict, stack
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.loop import Schedule, fit
from connectome_training.run import Run
from connectome_training.splits import cross_validation, hold_out

FEWEST_PEOPLE = 3  # one to validate, and two who are each other's prior
# Uses of an example in an epoch, without and with a real reference, since those are few.
REPEATS = {"full": (1, 6), "poor": (1, 1), "fa": (1, 2)}
WEIGHT_DECAY = 0.1
CALIBRATION_DRAWS = 4
CALIBRATION_SCANS = 64


@dataclass(frozen=True, eq=False)
class Trained:
    checkpoint: Checkpoint
    folds: list[Checkpoint]  # of the models that were trained without each set of people


def choose_left_out(sources: Sequence[Source], folds: int | None, seed: int = 0) -> list[set[str]]:
    """The people of each fold, or one fifth of them, with the diagnoses spread evenly."""
    people = np.array([source.person for source in sources])
    diagnoses = [source.diagnosis for source in sources]
    if (count := len(set(people))) < FEWEST_PEOPLE:
        raise InputError(f"training needs scans of at least {FEWEST_PEOPLE} people, not {count}")
    if folds:
        splits = cross_validation(people, folds, diagnoses, seed)
    else:
        splits = [hold_out(people, labels=diagnoses, seed=seed)]
    if any(len(set(people[split.train])) < FEWEST_PEOPLE - 1 for split in splits):
        raise InputError(f"{folds} folds of {count} people leave one to train on; use more folds")
    return [set(people[split.test].tolist()) for split in splits]


def train(
    cohort: Cohort,
    config: Config,
    left_out: Sequence[Collection[str]],
    seed: int = 0,
    run: Run | None = None,
) -> Trained:
    """Train a model, and calibrate its spread on people left out.

    One set of people validates the only model. Several sets are folds: a model is trained without
    each and tested on it, and the final model then sees everyone.
    """
    examples, folds, tested = cohort.examples, [], []
    if len(left_out) == 1:
        validation = real_heads(examples, left_out[0])
        seen = without(examples, left_out[0])
        model = fit_model(seen, config, seed, run, validation=validation)
        tested = _test(model, validation, CALIBRATION_SCANS)
    else:
        for number, people in enumerate(left_out, 1):
            model = fit_model(without(examples, people), config, seed, run, f"fold {number}")
            tested += _test(model, real_heads(examples, people), CALIBRATION_SCANS // len(left_out))
            folds.append(model.checkpoint(cohort.population(people), {}))
        seen = examples
        model = fit_model(seen, config, seed, run)
    model.calibration.fill_(evaluate.calibration([p for p in tested if p.spread is not None]))
    trained_on = {
        "people": len({example.person for example in seen}),
        "scans": len({example.scan for example in seen}),
        "examples": len(seen),
        "simulated_examples": sum(e.variant > 0 or e.acquisition == "poor" for e in seen),
        "left_out": evaluate.scores(tested, config.classes),
    }
    return Trained(model.checkpoint(cohort.population(), trained_on), folds)


def fit_model(
    examples: Sequence[Example],
    config: Config,
    seed: int = 0,
    run: Run | None = None,
    stage: str = "training",
    validation: Sequence[Example] = (),
    build: Callable[[Config], ConnectomeDiffuser] = ConnectomeDiffuser,
) -> ConnectomeDiffuser:
    """One model, whose population prior also comes from `examples` alone."""
    run = run or Run()
    people = {example.person for example in examples}
    torch.manual_seed(seed)
    model, prior = build(config), Prior(examples)
    model.prior = torch.from_numpy(prior.without())
    model.standardise.adapt(stack(examples, ["anatomy"], torch.device("cpu"))["anatomy"])
    priors = {person: torch.from_numpy(prior.without(person)) for person in people}
    pool = [e for e in examples for _ in range(REPEATS[e.acquisition][e.referenced])]
    labels = {name: index for index, name in enumerate(config.classes)}

    def loss(indices: torch.Tensor) -> dict[str, torch.Tensor]:
        some = [pool[index] for index in indices.tolist()]
        batch = stack(some, ("anatomy", "tracts", "fibres", "volume", "target"), run.device)
        batch["prior"] = torch.stack([priors[e.person] for e in some]).to(run.device)
        batch["label"] = torch.tensor([labels.get(e.diagnosis, -1) for e in some]).to(run.device)
        return model.losses(batch)

    def validate() -> dict[str, float]:
        found = predict(model, validation, steps=10)
        terms = {"error": float(np.mean([p.error(p.mean) for p in found]))}
        told = [(p.probabilities, labels.get(p.example.diagnosis)) for p in found]
        if chances := [p[label] for p, label in told if p is not None and label is not None]:
            terms["classification"] = float(-np.log(np.maximum(chances, 1e-6)).mean())
        return {"loss": sum(terms.values()), **terms}

    schedule = Schedule(
        config.epochs, config.batch_size, config.learning_rate, WEIGHT_DECAY, clip=1.0, seed=seed
    )
    fit(model, loss, len(pool), schedule, validate if validation else None, run, stage)
    return model


def without(examples: Sequence[Example], people: Collection[str]) -> list[Example]:
    """The examples that owe nothing to these people, not even an FA map's directions."""
    return [e for e in examples if {e.person, *e.donors}.isdisjoint(people)]


def real_heads(examples: Sequence[Example], people: Collection[str]) -> list[Example]:
    return [e for e in examples if e.person in people and e.variant == 0]


def _test(model: ConnectomeDiffuser, examples: Sequence[Example], count: int) -> list[Prediction]:
    """Predictions for all, with draws for a few: they are slow, and one factor needs few."""
    shuffled = [examples[index] for index in np.random.default_rng(0).permutation(len(examples))]
    drawn = predict(model, shuffled[: count + 1], samples=CALIBRATION_DRAWS)
    return drawn + predict(model, shuffled[count + 1 :])
