"""Models that need no training."""

from dataclasses import replace

import numpy as np
import torch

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
