"""ConnectomeDiffuser as graphs: two before the loop, one step of it, and two after."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from connectome_export.recipe import GraphRecipe, Recipe
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.diffuser import FAINTEST, TRAINED_STEPS, generate_from
from connectome_runtime.inference.features import NODES
from connectome_runtime.inference.runner import Runner
from connectome_training.checkpoint import Checkpoint
from connectome_training.diffuser.autoencoder import LATENT
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.diffuser.unet import Condition


class Part(nn.Module):
    """A function of the model as a module. Only the weights that it uses are exported."""

    def __init__(self, model: ConnectomeDiffuser, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model, self.function = model, function

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self.model, *inputs)


def _template(model: ConnectomeDiffuser, anatomy: Tensor) -> tuple[Tensor, ...]:
    return model.describe({"anatomy": anatomy})


def _encoder(
    model: ConnectomeDiffuser, anatomy: Tensor, tracts: Tensor, features: Tensor, adjacency: Tensor
) -> tuple[Tensor, ...]:
    edges, condition = model.encode({"anatomy": anatomy, "tracts": tracts}, features, adjacency)
    return edges, *condition


def _denoiser(model: ConnectomeDiffuser, *inputs: Tensor) -> Tensor:
    latent, noise, mix, bias, *condition = inputs
    return model.step(latent, noise, mix, bias, Condition(*condition))


def _decoder(model: ConnectomeDiffuser, latent: Tensor, edges: Tensor) -> tuple[Tensor, ...]:
    return model.decode(latent, edges)


def _classifier(model: ConnectomeDiffuser, edges: Tensor, features: Tensor) -> Tensor:
    return model.classify(edges, features).softmax(-1)


@torch.no_grad()
def recipes(checkpoint: Checkpoint) -> list[Recipe]:
    model = ConnectomeDiffuser.restore(checkpoint)
    scan = _typical_scan(model)
    biases = model.unet.step_biases(torch.arange(1, TRAINED_STEPS + 1))
    latent, noise = torch.randn(2, 1, *LATENT, generator=torch.Generator().manual_seed(0))
    known = {name: torch.from_numpy(array[None]) for name, array in scan.items()}
    known |= {
        "latent": latent,
        "noise": noise,
        "mix": torch.tensor([0.8, -0.5]),
        "bias": biases[50],
    }

    def graph(function: Callable, inputs: tuple[str, ...], outputs: tuple[str, ...]) -> GraphRecipe:
        part, examples = Part(model, function), {name: known[name] for name in inputs}
        results = part(*examples.values())
        known.update(zip(outputs, results if len(outputs) > 1 else [results], strict=True))
        per_step = tuple(name for name in inputs if name in ("noise", "mix", "bias"))
        shared = tuple(name for name in per_step if name != "noise")
        return GraphRecipe(part, examples, outputs, shared, per_step)

    described, condition = ("features", "adjacency"), Condition._fields
    graphs = {
        "template": graph(_template, ("anatomy",), described),
        "encoder": graph(_encoder, ("anatomy", "tracts", *described), ("edges", *condition)),
        "denoiser": graph(
            _denoiser, ("latent", "noise", "mix", "bias", *condition), ("next_latent",)
        ),
        "decoder": graph(_decoder, ("latent", "edges"), ("mean", "variance")),
    }
    if model.config.classes:
        graphs["classifier"] = graph(_classifier, ("edges", "features"), ("probabilities",))

    def end_to_end(bundle: Bundle, runner: Runner) -> dict[str, np.ndarray]:
        found = generate_from(scan, bundle, runner, samples=2)
        clear = np.log1p(np.maximum(found.weights, 2 * FAINTEST))  # rounding may tip a faint edge
        chances = (
            {"probabilities": list(found.probabilities.values())} if found.probabilities else {}
        )
        results = {"weights": clear, "spread": found.spread, **chances}
        return {name: np.asarray(value) for name, value in results.items()}

    metadata = {
        "classes": list(model.config.classes),
        "calibration": float(model.calibration),
        "config": checkpoint.config,
        "trained_on": checkpoint.trained_on,
    }
    arrays = {name: checkpoint.state[name].numpy() for name in ("population", "population_affine")}
    arrays["step_biases"] = biases.numpy()
    return [Recipe("diffuser", NODES, graphs, end_to_end, metadata, arrays)]


def _typical_scan(model: ConnectomeDiffuser) -> dict[str, np.ndarray]:
    """The training mean with uneven weights, so that no part of the model sees only zeros."""
    anatomy = model.standardise.centre.numpy().copy()
    uneven = np.random.default_rng(0).uniform(0.3, 0.7, (NODES, NODES))
    anatomy[:, :NODES] *= uneven + uneven.T
    present = (anatomy[:, :NODES] > 0).astype(np.float32)
    return {"anatomy": anatomy, "tracts": np.stack([0.4 * present, 0.6 * present])}
