"""Models that need no training."""

from dataclasses import replace

import numpy as np
import torch

from connectome_training.data.example import Example
from connectome_training.data.population import template_grid
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.model import ConnectomeDiffuser


def untrained(preset="edge", classes=()):
    """A checkpoint with random weights, none of them zero, so that every part has an effect."""
    torch.manual_seed(0)
    model = ConnectomeDiffuser(replace(PRESETS[preset], classes=classes))
    model.unet.out.reset_parameters()
    uneven = torch.rand(4, 90, 90)
    model.prior = (uneven + uneven.mT) * (1 - torch.eye(90))
    model.standardise.centre = torch.cat([model.prior[0], torch.ones(90, 38)], 1)
    grid = template_grid(12.0)
    return model.checkpoint((grid, np.zeros((*grid.shape, 6))), {})


def toy_example(person, level=1.0, **fields):
    """An example whose measurement is its target, with every edge at about `level`."""
    rng = np.random.default_rng(list(person.encode()))
    uneven = np.triu(rng.uniform(0.9, 1.1, (90, 90)), 1)
    target = (level * (uneven + uneven.T)).astype(np.float32)
    anatomy = np.hstack([target, np.ones((90, 1)), np.zeros((90, 37))], dtype=np.float32)
    fibres = rng.normal(0, 30, (4, 1, 3)) + np.arange(3)[:, None] * [3.0, 0, 0]
    arrays = (anatomy, np.zeros((2, 90, 90)), fibres, np.zeros((2, 2, 2)), target)
    return replace(Example(person, person, "full", 0, "", (), False, *arrays), **fields)
