"""From checkpoints to a checked bundle."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import onnx

from connectome_export.recipe import Recipe
from connectome_export.writing import BundleWriter
from connectome_runtime.errors import InputError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.parity import TOLERANCE
from connectome_runtime.io.atomic import atomic_folder

KINDS = ("diffuser", "gtg", "classifier")


@dataclass(frozen=True, eq=False)
class Exported:
    bundle: Bundle
    inherited: tuple[str, ...]  # the kinds taken from the base
    deviations: dict[str, float]  # from PyTorch, as a share of each output's largest value


def read_recipes(checkpoints: Iterable[Path]) -> list[Recipe]:
    """The models in some checkpoint files."""
    recipes: list[Recipe] = []
    for path in checkpoints:
        from connectome_training.checkpoint import Checkpoint  # only checkpoints need PyTorch

        checkpoint = Checkpoint.load(path)
        if checkpoint.kind not in KINDS:
            raise InputError(f"{path}: holds an unknown kind of model, {checkpoint.kind!r}")
        recipes += import_module(f"connectome_export.models.{checkpoint.kind}").recipes(checkpoint)
    return recipes


def export(
    recipes: Sequence[Recipe], out: Path, *, base: Bundle | None = None, fp16: bool = False
) -> Exported:
    """Write a bundle, whole or not at all."""
    with atomic_folder(out) as folder:
        writer = BundleWriter(folder)
        for recipe in recipes:
            from connectome_export.tracing import to_onnx

            writer.add_model(recipe.kind, recipe.nodes, recipe.metadata, recipe.arrays)
            for name, graph in recipe.graphs.items():
                writer.add_graph(recipe.kind, name, to_onnx(graph), None)
        from connectome_export.verification import verify

        deviations = verify(recipes, writer.finish(), CpuRunner(), TOLERANCE)
    return Exported(Bundle.load(out), (), deviations)
