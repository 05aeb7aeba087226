"""GraphTreeGen's networks together, and the way from a checkpoint back to a usable model."""

from collections.abc import Mapping
from dataclasses import asdict

import numpy as np
import torch
from torch import Tensor, nn

from connectome_runtime.errors import InputError
from connectome_runtime.inference.gtg import GraphTreeGen, Specification
from connectome_runtime.inference.subtrees import Subtrees
from connectome_training.checkpoint import Checkpoint
from connectome_training.gtg.config import Settings
from connectome_training.gtg.decoder import PairwiseDecoder
from connectome_training.gtg.encoder import Encoder, TranslationPath
from connectome_training.gtg.linear import fit_row_code, fit_translation

INPUTS = {"encoder": ("weights", "members"), "decoder": ("embeddings",)}
OUTPUTS = {"encoder": ("embeddings",), "decoder": ("weights", "logits")}
_ARRAY = "array."


class Networks(nn.Module):
    """The encoder and the decoder, in units of the mean weight, and the arrays kept with them."""

    def __init__(self, specification: Specification, settings: Settings) -> None:
        super().__init__()
        self.specification, self.settings = specification, settings
        self.arrays: dict[str, np.ndarray] = {}
        nodes, target_nodes = specification.nodes, specification.target_nodes
        self.encoder = Encoder(nodes, target_nodes if specification.translates else None, settings)
        self.decoder = PairwiseDecoder(target_nodes, settings)

    @torch.no_grad()
    def solve_linear_paths(self, source: Tensor, target: Tensor, people: np.ndarray) -> Tensor:
        """Returns the linear part of each example's embeddings, for training."""
        path, guess, width = self.encoder.linear, self.decoder.guess, self.settings.embedding
        assert path is not None and guess is not None
        if isinstance(path, TranslationPath):
            regression, code, embeddings = fit_translation(
                path.edges(source), target, people, width
            )
            path.load_state_dict(vars(regression))
        else:
            code = fit_row_code(source, width)
            path.load_state_dict({"centre": code.centre, "into": code.into})
            embeddings = path(source)
        guess.start_from(code, embeddings, target)
        self.encoder.centre.copy_(source.mean(0))
        self.encoder.spread.fill_(float(source.var(0, correction=0).mean().sqrt()) or 1.0)
        return embeddings

    def in_pytorch(self) -> GraphTreeGen:
        """The runtime's model, with these networks in place of their ONNX graphs."""

        @torch.no_grad()
        def run(graph: str, inputs: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
            device = self.decoder.first.device
            given = (
                torch.as_tensor(inputs[name]).to(device, torch.float) for name in INPUTS[graph]
            )
            results = self.get_submodule(graph)(*given)
            results = results if isinstance(results, tuple) else (results,)
            return {k: v.cpu().numpy() for k, v in zip(OUTPUTS[graph], results, strict=True)}

        return GraphTreeGen(self.specification, self.arrays, run)

    def checkpoint(self, trained_on: dict) -> Checkpoint:
        config = {"specification": asdict(self.specification), "settings": asdict(self.settings)}
        arrays = {_ARRAY + name: torch.tensor(array) for name, array in self.arrays.items()}
        return Checkpoint("gtg", config, self.state_dict() | arrays, trained_on)

    @classmethod
    def restore(cls, checkpoint: Checkpoint) -> "Networks":
        if checkpoint.kind != "gtg":
            raise InputError(f"this is a {checkpoint.kind} checkpoint, not one of GraphTreeGen")
        settings = dict(checkpoint.config["settings"])
        settings["subtrees"] = Subtrees(**settings["subtrees"])
        networks = cls(Specification.of(checkpoint.config["specification"]), Settings(**settings))
        state = dict(checkpoint.state)
        for name in [name for name in state if name.startswith(_ARRAY)]:
            networks.arrays[name.removeprefix(_ARRAY)] = state.pop(name).numpy()
        networks.load_state_dict(state)
        return networks.eval()
