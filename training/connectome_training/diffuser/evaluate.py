"""A model's predictions for examples, their scores, and the calibration of their spread."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from connectome_runtime.inference.diffuser import TRAINED_STEPS, spread, to_weights
from connectome_runtime.inference.features import NODES
from connectome_training.data.example import Example
from connectome_training.diffuser.model import ConnectomeDiffuser

UPPER = np.triu_indices(NODES, 1)
INTERVAL, HALF_WIDTH = 0.9, 1.645  # a central interval, and its half-width in standard deviations
LATENTS_AT_ONCE = 32


@dataclass(frozen=True, eq=False)
class Prediction:
    """Vectors of log(1 + mm3) over the upper triangle."""

    example: Example
    mean: np.ndarray
    undiffused: np.ndarray  # decoded from a latent of zeros
    usual: np.ndarray  # the training people's mean
    spread: np.ndarray | None  # before calibration
    probabilities: np.ndarray | None

    @property
    def target(self) -> np.ndarray:
        return self.example.target[UPPER]

    def error(self, values: np.ndarray) -> float:
        return float(np.nanmean((values - self.target) ** 2))

    def deviations(self) -> np.ndarray:
        """Errors in units of the spread, on edges drawn at 1 mm3 or more: absent ones are easy."""
        scores = np.abs(self.mean - self.target) / self.spread
        return scores[(self.mean >= np.log(2)) & np.isfinite(scores)]


def stack(examples: Sequence[Example], names: Sequence[str], device: torch.device) -> dict:
    arrays = {name: np.stack([getattr(example, name) for example in examples]) for name in names}
    return {name: torch.from_numpy(array).to(device).float() for name, array in arrays.items()}


@torch.no_grad()
def predict(
    model: ConnectomeDiffuser,
    examples: Sequence[Example],
    steps: int = TRAINED_STEPS,
    samples: int = 0,
) -> list[Prediction]:
    """What the exported model would give. Neither a target nor a diagnosis is shown to it."""
    predictions, size = [], max(1, LATENTS_AT_ONCE // (samples + 1))
    usual = model.prior[0].cpu().numpy()[UPPER]
    for start in range(0, len(examples), size):
        some = examples[start : start + size]
        batch = stack(some, ("anatomy", "tracts", "volume"), model.prior.device)
        features, adjacency = model.describe(batch)
        edges, condition = model.encode(batch, features, adjacency)
        latents = model.denoise(condition, steps, samples)
        means, variances = (
            model.edges.pairs.edges(matrices).view(len(some), samples + 1, -1).cpu().numpy()
            for matrices in model.decode(latents, edges.repeat_interleave(samples + 1, 0))
        )
        undiffused = model.decode(0 * latents[: len(some)], edges)[0].cpu().numpy()
        chances = model.classify(edges, features).softmax(1) if model.config.classes else None
        predictions += [
            Prediction(
                example,
                np.log1p(to_weights(means[index, 0])),
                np.log1p(to_weights(undiffused[index][UPPER])),
                usual,
                spread(means[index, 1:], variances[index, 0]) if samples else None,
                None if chances is None else chances[index].cpu().numpy(),
            )
            for index, example in enumerate(some)
        ]
    return predictions


def calibration(predictions: Sequence[Prediction]) -> float:
    """The factor on the spread with which 90% intervals hold 90% of these targets."""
    scores = np.concatenate([prediction.deviations() for prediction in predictions])
    return float(np.quantile(scores, INTERVAL) / HALF_WIDTH) if len(scores) else 1.0


def scores(predictions: Sequence[Prediction], classes: Sequence[str] = ()) -> dict[str, dict]:
    """By acquisition: skill (1 - squared error / the training mean's), and accuracy."""
    table = {}
    for acquisition in dict.fromkeys(p.example.acquisition for p in predictions):
        some = [p for p in predictions if p.example.acquisition == acquisition]
        measured = [p.example.anatomy[:, :NODES][UPPER] for p in some]
        row = {"scans": len(some), "skill": _skill(some, [p.mean for p in some])}
        row["measured_skill"] = _skill(some, measured)
        told = [
            (p.example.diagnosis, classes[int(p.probabilities.argmax())])
            for p in some
            if p.example.diagnosis and p.probabilities is not None
        ]
        if told:
            row["accuracy"] = float(np.mean([truth == guess for truth, guess in told]))
            row["majority"] = max(sum(truth == c for truth, _ in told) for c in classes) / len(told)
        table[acquisition] = row
    return table


def _skill(predictions: Sequence[Prediction], found: Sequence[np.ndarray]) -> float:
    pairs = zip(predictions, found, strict=True)
    return float(
        np.mean([1 - p.error(values) / max(p.error(p.usual), 1e-9) for p, values in pairs])
    )
