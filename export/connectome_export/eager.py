"""PyTorch behind the runner interface: what exported graphs are compared with."""

from collections.abc import Iterable

import torch

from connectome_export.recipe import GraphRecipe, Recipe
from connectome_runtime.inference.bundle import Graph
from connectome_runtime.inference.runner import NEXT, Arrays, Runner, Session

Tensors = dict[str, torch.Tensor]


class EagerSession(Session):
    def __init__(self, recipe: GraphRecipe, device: str) -> None:
        self._recipe, self._device = recipe, device
        self._module = recipe.module.eval().to(device)

    def run(self, inputs: Arrays) -> Arrays:
        return _download(self._call(self._upload(inputs)))

    def loop(self, state: Arrays, constants: Arrays, per_step: Arrays) -> Arrays:
        current, fixed, stacks = map(self._upload, (state, constants, per_step))
        for values in zip(*stacks.values(), strict=True):
            outputs = self._call(current | fixed | dict(zip(stacks, values, strict=True)))
            current = {name: outputs[NEXT + name] for name in current}
        return _download(current)

    @torch.inference_mode()
    def _call(self, inputs: Tensors) -> Tensors:
        outputs = self._module(*(inputs[name] for name in self._recipe.inputs))
        if isinstance(outputs, torch.Tensor):
            outputs = (outputs,)
        return dict(zip(self._recipe.outputs, outputs, strict=True))

    def _upload(self, arrays: Arrays) -> Tensors:
        return {name: torch.tensor(array, device=self._device) for name, array in arrays.items()}


def _download(tensors: Tensors) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}


class EagerRunner(Runner):
    """Runs the recipes' own modules, which it moves to `device`, in place of their graphs."""

    def __init__(self, recipes: Iterable[Recipe], device: str = "cpu") -> None:
        super().__init__()
        self._device = device
        self._graphs = {
            f"{recipe.kind}.{name}": graph
            for recipe in recipes
            for name, graph in recipe.graphs.items()
        }

    def _open(self, graph: Graph, batch: int) -> Session:
        return EagerSession(self._graphs[graph.name], self._device)
