"""What the training people are like, by which the runtime tells unusual regions."""

import numpy as np

from connectome_runtime.inference.gtg import GraphTreeGen
from connectome_runtime.inference.unusual import Norms, confined, shortfall
from connectome_training.splits import cross_validation

AXES = 8
FALSE_ALARMS = 0.05  # the share of healthy graphs with any region over the threshold
MOST_GRAPHS, MOST_FOLDS = 400, 10


def fit_norms(model: GraphTreeGen, graphs: np.ndarray, people: np.ndarray) -> Norms:
    if len(graphs) > MOST_GRAPHS:
        some = np.random.default_rng(0).permutation(len(graphs))[:MOST_GRAPHS]
        some = np.union1d(some, np.unique(people, return_index=True)[1][:2])  # two people at least
        graphs, people = graphs[some], people[some]
    embeddings = model.embed(graphs)
    shortfalls = np.empty(graphs.shape[:2])
    for split in cross_validation(people, min(MOST_FOLDS, len(set(people)))):
        expected = model.decode(confined(embeddings[split.test], *_axes(embeddings[split.train])))
        shortfalls[split.test] = shortfall(graphs[split.test], expected, model.specification.unit)
    return Norms(*_axes(embeddings), *calibrate(shortfalls))


def calibrate(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The centre, spread and threshold that turn healthy `values` [n, N] into scores."""
    centre, variance = values.mean(0), values.var(0)
    spread = np.sqrt((variance + variance.mean()) / 2) + 1e-6  # few people: pool the regions
    highest = ((values - centre) / spread).max(1)
    return centre, spread, np.quantile(highest, [1 - FALSE_ALARMS])


def _axes(embeddings: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    flat = embeddings.reshape(len(embeddings), -1)
    centred = flat - flat.mean(0)
    power, mixes = (part[..., -AXES:] for part in np.linalg.eigh(centred @ centred.T))
    real = power > 1e-4 * power[-1]
    return flat.mean(0), (mixes[:, real] / np.sqrt(power[real])).T @ centred
