"""A small model with the product's kinds of layer, a loop, and a shared input."""

import numpy as np
import torch
from torch import nn

from connectome_export.recipe import GraphRecipe, Recipe

WIDTH = 8


class Step(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(WIDTH, WIDTH, 3, padding=1)
        self.group_norm = nn.GroupNorm(2, WIDTH)
        self.layer_norm = nn.LayerNorm(WIDTH)
        self.query = nn.Linear(WIDTH, WIDTH)

    def forward(self, x, context, noise, scale):
        tokens = nn.functional.silu(self.group_norm(self.conv(x))).flatten(2).transpose(1, 2)
        weights = torch.softmax(self.query(self.layer_norm(tokens)) @ context.transpose(1, 2), -1)
        update = (weights @ context).transpose(1, 2).reshape(x.shape)
        return scale[0] * x + scale[1] * (update + noise), tokens.mean(1)


def step_inputs(batch, steps, seed=0):
    """(state, constants, per_step)"""
    rng = np.random.default_rng(seed)
    return (
        {"x": rng.standard_normal((batch, WIDTH, 4, 4), np.float32)},
        {"context": rng.standard_normal((1, 5, WIDTH), np.float32)},
        {
            "noise": rng.standard_normal((steps, batch, WIDTH, 4, 4), np.float32),
            "scale": rng.uniform(0.5, 1, (steps, 2)).astype(np.float32),
        },
    )


def one_step(batch, seed=0):
    state, constants, per_step = step_inputs(batch, 1, seed)
    return state | constants | {name: array[0] for name, array in per_step.items()}


def toy_recipe(kind="diffuser", nodes=4):
    torch.manual_seed(0)
    inputs = {name: torch.from_numpy(array) for name, array in one_step(2).items()}
    return Recipe(
        kind,
        nodes,
        {"step": GraphRecipe(Step(), inputs, ("next_x", "pooled"), ("scale",), ("noise", "scale"))},
        lambda bundle, runner: runner.loop(bundle[kind].graphs["step"], *step_inputs(1, 10)),
        {"trained_on": {"people": 3}},
        {"mean": np.arange(6, dtype=np.float32).reshape(2, 3)},
    )
