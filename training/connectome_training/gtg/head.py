"""Classification from the frozen encoder."""

import numpy as np
import torch
from torch import Tensor, nn

from connectome_training.loop import Schedule, fit
from connectome_training.run import Run

STEPS = 200
PRIOR_SPREAD = 3.0  # of a logit, before any labels are seen


def fit_head(
    embeddings: np.ndarray, labels: np.ndarray, run: Run, stage: str
) -> tuple[list[str], dict[str, np.ndarray]]:
    """L2 logistic regression in which each class weighs the same: the classes, and its arrays."""
    classes, label, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    flat = embeddings.reshape(len(embeddings), -1)
    mean = flat.mean(0)
    gain = PRIOR_SPREAD / (np.sqrt(flat.var(0).sum()) or 1.0)
    features, truth, weight = (
        torch.as_tensor(array, device=run.device)
        for array in ((flat - mean) * gain, label, np.float32(len(label) / len(classes) / sizes))
    )
    head = nn.Linear(flat.shape[1], len(classes))
    for parameter in head.parameters():
        nn.init.zeros_(parameter)

    def loss(rows: Tensor) -> dict[str, Tensor]:
        errors = nn.functional.cross_entropy(head(features[rows]), truth[rows], reduction="none")
        penalty = head.weight.square().sum() / (2 * len(label))
        return {"loss": (weight[truth[rows]] * errors).mean() + penalty}

    fit(head, loss, len(label), Schedule(STEPS, len(label), 0.05), run=run, stage=stage)
    weights, bias = (parameter.detach().cpu().numpy() for parameter in head.parameters())
    weights = weights.T * gain
    return classes.tolist(), {"class_weights": weights, "class_bias": bias - mean @ weights}
