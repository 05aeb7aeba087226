"""The proof that exported graphs compute what the PyTorch modules do."""

from collections.abc import Iterator, Sequence

import numpy as np

from connectome_export.eager import EagerRunner
from connectome_export.recipe import GraphRecipe, Recipe
from connectome_runtime.errors import ConnectomeError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.parity import TOLERANCE, worst
from connectome_runtime.inference.runner import Arrays, Runner


def verify(
    recipes: Sequence[Recipe], bundle: Bundle, runner: Runner, tolerance: float = TOLERANCE
) -> dict[str, float]:
    """The deviation from PyTorch of each graph and each whole model. Raises past `tolerance`."""
    deviations = {}
    for name, (deviation, output) in _compare(recipes, bundle, runner):
        if deviation == np.inf:
            raise ConnectomeError(
                f"{name}: {output} holds NaN or infinity; if training diverged, train again"
            )
        if deviation > tolerance:
            raise ConnectomeError(
                f"{name}: {output} differs from PyTorch's by {deviation:.2g} of its largest value,"
                f" and the limit is {tolerance:g}"
            )
        deviations[name] = deviation
    return deviations


def example_inputs(recipe: GraphRecipe) -> Arrays:
    """The recipe's examples, repeated if need be, so that the batch axis is exercised."""
    arrays = {name: value.detach().cpu().numpy() for name, value in recipe.inputs.items()}
    return {
        name: array if name in recipe.shared else array.take(range(3), axis=0, mode="wrap")
        for name, array in arrays.items()
    }


def _compare(
    recipes: Sequence[Recipe], bundle: Bundle, runner: Runner
) -> Iterator[tuple[str, tuple[float, str]]]:
    eager = EagerRunner(recipes)
    for recipe in recipes:
        for name, graph in bundle[recipe.kind].graphs.items():
            inputs = example_inputs(recipe.graphs[name])
            yield graph.name, worst(runner.run(graph, inputs), eager.run(graph, inputs))
        found, expected = recipe.end_to_end(bundle, runner), recipe.end_to_end(bundle, eager)
        yield f"{recipe.kind}, end to end", worst(found, expected)
