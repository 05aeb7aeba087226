"""The classifier of existing matrices, as one graph."""

import numpy as np
import torch

from connectome_export.recipe import GraphRecipe, Recipe
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.classifier import classify, graph_inputs, mean_weights
from connectome_runtime.inference.runner import Runner
from connectome_training.checkpoint import Checkpoint
from connectome_training.classifier.ensemble import Ensemble


def recipes(checkpoint: Checkpoint) -> list[Recipe]:
    ensemble, config = Ensemble.load(checkpoint), checkpoint.config
    matrices = _examples(ensemble, float(np.mean(config["mean_weights"])))
    inputs = {name: torch.from_numpy(array) for name, array in graph_inputs(matrices).items()}

    def end_to_end(bundle: Bundle, runner: Runner) -> dict[str, np.ndarray]:
        return {"probabilities": classify(matrices, bundle, runner).probabilities}

    metadata = {name: config[name] for name in ("classes", "regions", "mean_weights")}
    graphs = {"classifier": GraphRecipe(ensemble, inputs, ("probabilities",))}
    metadata["trained_on"] = checkpoint.trained_on
    return [Recipe("classifier", config["nodes"], graphs, end_to_end, metadata)]


def _examples(ensemble: Ensemble, mean_weight: float) -> np.ndarray:
    """Matrices like the training set's, though nobody's own, one with a missing region."""
    noise = np.triu(np.random.default_rng(0).standard_normal((3, *ensemble.mean.shape)), 1)
    roots = ensemble.mean.numpy() + ensemble.spread.numpy() * (noise + noise.mT)
    matrices = roots * np.abs(roots)
    matrices[0, 0] = matrices[0, :, 0] = np.nan
    return matrices * mean_weight / mean_weights(**graph_inputs(matrices))[:, None, None]
