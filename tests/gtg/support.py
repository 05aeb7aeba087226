import numpy as np


def symmetric(values):
    upper = np.triu(values, 1)
    return upper + np.swapaxes(upper, -1, -2)


def cohort(count=40, nodes=24, seed=0):
    """Sparse, heavy-tailed graphs that differ by the size of each region, and by noise."""
    shape, rng = (nodes, nodes), np.random.default_rng(nodes)
    usual = rng.lognormal(0, 1.5, shape) * (rng.random(shape) < 0.6)
    rng = np.random.default_rng(seed)
    sizes = rng.lognormal(0, 0.15, (count, nodes, 1))
    noise = rng.lognormal(0, 0.1, (count, *shape))
    return symmetric(usual * sizes * sizes.transpose(0, 2, 1) * noise)


def distances(count, nodes, seed=0):
    """One smooth profile a person, sampled at any number of nodes: |x_i - x_j|."""
    waves = np.cos(np.outer(np.arange(1, 4), np.linspace(0, np.pi, nodes)))
    profiles = np.random.default_rng(seed).normal([3, 0, 0], 0.5, (count, 3)) @ waves
    return np.abs(profiles[:, :, None] - profiles[:, None])


def mae(guess, truth):
    return np.abs(guess - truth).mean()
