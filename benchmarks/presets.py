"""Every kind of model at its full size in each preset, all but untrained: for timing and parity."""

from dataclasses import replace

import numpy as np
from tests.diffuser.support import untrained

from connectome_export.models import classifier, diffuser, gtg
from connectome_export.recipe import Recipe
from connectome_training.classifier import train as classifier_training
from connectome_training.classifier.ensemble import Design
from connectome_training.gtg import config as gtg_config
from connectome_training.gtg import train as gtg_training
from connectome_training.gtg.data import Graphs

PRESETS = ("edge", "paper")
CLASSES = ("control", "patient")


def untrained_recipes(preset: str) -> list[Recipe]:
    rng = np.random.default_rng(0)
    upper = np.triu(rng.exponential(size=(8, 90, 90)) * (rng.random((8, 90, 90)) < 0.3), 1)
    matrices = (upper + upper.mT).astype(np.float32)
    settings = replace(gtg_config.PRESETS[preset], epochs=1)
    examples = classifier_training.Examples(matrices, np.array(CLASSES * 4), np.arange(8))
    voters = classifier_training.train(examples, Design(members=2, epochs=1))
    for name, tensor in voters.state.items():
        if name.endswith("head.weight"):  # it starts at zero, which would hide any error
            tensor.normal_(std=0.01)
    checkpoint = untrained(preset, CLASSES)
    # At full strength, 100 steps of a random U-Net magnify a rounding error 2,000 times.
    checkpoint.state["unet.out.weight"] *= 0.1
    return [
        *diffuser.recipes(checkpoint),
        *gtg.recipes(gtg_training.train(Graphs.of(matrices), settings)),
        *classifier.recipes(voters),
    ]
