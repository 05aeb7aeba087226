"""GraphTreeGen as two graphs. All that passes between them is the node embeddings."""

from dataclasses import asdict

import numpy as np
import torch

from connectome_export.recipe import GraphRecipe, Recipe
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.gtg import GraphTreeGen
from connectome_runtime.inference.runner import Runner
from connectome_training.checkpoint import Checkpoint
from connectome_training.gtg.model import OUTPUTS, Networks


def recipes(checkpoint: Checkpoint) -> list[Recipe]:
    networks = Networks.restore(checkpoint)
    specification, nodes = networks.specification, networks.specification.nodes
    uneven = np.random.default_rng(0).uniform(0.4, 0.6, (2, nodes, nodes))
    examples = networks.arrays["usual_source"] * (uneven + uneven.transpose(0, 2, 1))
    model = networks.in_pytorch()
    inputs = {
        "encoder": model.encoder_inputs(examples),
        "decoder": {"embeddings": model.embed(examples)},
    }
    graphs = {
        name: GraphRecipe(
            networks.get_submodule(name),
            {port: torch.from_numpy(array).float() for port, array in given.items()},
            OUTPUTS[name],
        )
        for name, given in inputs.items()
    }

    def end_to_end(bundle: Bundle, runner: Runner) -> dict[str, np.ndarray]:
        # Before the threshold, at which a difference in the last bit could drop a whole edge.
        exported = GraphTreeGen.load(bundle, runner)
        embeddings = {"embeddings": exported.embed(examples)}
        return embeddings | exported.run("decoder", embeddings)

    metadata = {
        "specification": asdict(specification),
        "settings": asdict(networks.settings),
        "trained_on": checkpoint.trained_on,
    }
    return [Recipe("gtg", nodes, graphs, end_to_end, metadata, networks.arrays)]
