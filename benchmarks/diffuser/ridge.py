"""Ridge regression on the edge network's own inputs, with one fit for each kind of scan."""

import numpy as np
import torch

from connectome_runtime.inference.features import NODES
from connectome_training.data.prior import Prior
from connectome_training.diffuser.evaluate import UPPER, stack

EXAMPLES = 120  # each is 4005 rows
PENALTIES = (1e-5, 1e-4, 1e-3, 1e-2, 1e-1)


def ridge(model, training, tested):
    """Predictions for `tested`. The penalty is chosen by leaving out each training person."""
    prior, sums = Prior(training), {}
    alike = [e for e in training if e.acquisition == tested[0].acquisition]
    for index in np.random.default_rng(0).permutation(len(alike))[:EXAMPLES]:
        example = alike[index]
        rows = _design(model, example, prior.without(example.person))
        rows = np.column_stack([rows, example.target[UPPER]])
        rows = rows[np.isfinite(rows[:, -1])]
        sums[example.person] = sums.get(example.person, 0) + rows.T @ rows
    total = sum(sums.values())

    def left_out_error(penalty):
        fits = ((np.append(_solve(total - own, penalty), -1), own) for own in sums.values())
        return sum(weights @ own @ weights for weights, own in fits)

    weights = _solve(total, min(PENALTIES, key=left_out_error))
    return [np.maximum(_design(model, e, prior.without()) @ weights, 0) for e in tested]


def _solve(products, penalty):
    count = products[0, 0]
    return np.linalg.solve(
        products[:-1, :-1] + penalty * count * np.eye(len(products) - 1), products[:-1, -1]
    )


@torch.no_grad()
def _design(model, example, prior):
    batch = stack([example], ("anatomy", "tracts"), "cpu")
    clues = model.edges.clues(batch["anatomy"], batch["tracts"], torch.from_numpy(prior)[None])
    scores = model.standardise(batch["anatomy"])[0, :, NODES:].numpy()
    ends = scores[UPPER[0]] + scores[UPPER[1]]
    return np.column_stack([np.ones(len(ends)), clues[0].T.numpy(), ends]).astype(float)
