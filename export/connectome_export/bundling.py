"""From checkpoints to a checked bundle."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import onnx

from connectome_export.looping import as_loop
from connectome_export.portability import require_portable
from connectome_export.recipe import Recipe
from connectome_export.writing import BundleWriter
from connectome_runtime.errors import DeviceError, InputError
from connectome_runtime.inference.bundle import MANIFEST, Bundle, Model
from connectome_runtime.inference.gpu.engines import TensorRT
from connectome_runtime.inference.gpu.stream import Gpu, find_gpu
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.io.atomic import atomic_folder

KINDS = ("diffuser", "gtg", "classifier")


@dataclass(frozen=True, eq=False)
class Exported:
    bundle: Bundle
    inherited: tuple[str, ...]  # the kinds of model taken from the base
    deviations: dict[str, float]  # from PyTorch, as a share of an output's largest value
    engine_deviations: dict[str, float]  # the same for engines, if there was a GPU to run them


def read_recipes(checkpoints: Iterable[Path]) -> list[Recipe]:
    """The models in some checkpoint files."""
    recipes: list[Recipe] = []
    for path in checkpoints:
        from connectome_training.checkpoint import Checkpoint  # only checkpoints need PyTorch

        checkpoint = Checkpoint.load(path)
        if checkpoint.kind not in KINDS:
            raise InputError(
                f"{path}: holds an unknown kind of model, {checkpoint.kind!r}; upgrade"
                " connectome-edge"
            )
        recipes += import_module(f"connectome_export.models.{checkpoint.kind}").recipes(checkpoint)
    return recipes


def export(
    recipes: Sequence[Recipe],
    out: Path,
    *,
    base: Bundle | None = None,
    tensorrt: TensorRT | None = None,
) -> Exported:
    """Write a bundle, whole or not at all, failing unless its graphs agree with PyTorch.

    Kinds of model that `recipes` lack come from `base`, if they take the same number of nodes.
    With `tensorrt`, an engine is built for every graph too.
    """
    inherited = _inherited(recipes, base)
    gpu = _target(tensorrt) if tensorrt else None
    with atomic_folder(out, replaces=_replaceable(out, recipes, inherited)) as folder:
        writer = BundleWriter(folder)
        for recipe in recipes:
            _add_recipe(writer, recipe)
        for kind, model in inherited.items():
            _add_inherited(writer, kind, model)
        bundle = writer.finish()
        deviations, engine_deviations = {}, {}
        if recipes:
            from connectome_export.verification import verify

            deviations = verify(recipes, bundle, CpuRunner())
        if tensorrt:
            _add_engines(bundle, tensorrt, gpu)
        if recipes and tensorrt and gpu:
            from connectome_runtime.inference.gpu.paths import tensorrt_runner

            runner = tensorrt_runner(tensorrt, gpu)
            engine_deviations = verify(recipes, bundle, runner, runner.tolerance)
    return Exported(Bundle.load(out), tuple(inherited), deviations, engine_deviations)


def _inherited(recipes: Sequence[Recipe], base: Bundle | None) -> dict[str, Model]:
    kinds, nodes = [recipe.kind for recipe in recipes], {recipe.nodes for recipe in recipes}
    if twice := [kind for kind in kinds if kinds.count(kind) > 1]:
        raise InputError(f"two {twice[0]} models were given, and a bundle holds one of each kind")
    if len(nodes) > 1:
        sizes = ", ".join(f"{recipe.kind}: {recipe.nodes}" for recipe in recipes)
        raise InputError(f"the models differ in nodes ({sizes}); export each to its own bundle")
    if base is None and not recipes:
        raise InputError("there is nothing to export: give a checkpoint or a base bundle")
    models = base.models if base else {}
    return {kind: m for kind, m in models.items() if kind not in kinds and nodes <= {m.nodes}}


def _replaceable(out: Path, recipes: Sequence[Recipe], kept: Mapping[str, Model]) -> list[str]:
    """The files of an earlier bundle at `out`, unless a model that is not renewed would be lost."""
    if not Path(out, MANIFEST).exists():
        return []
    try:
        earlier = Bundle.load(out)
    except InputError as error:
        raise InputError(
            f"{out} is not a bundle that can be replaced; choose another folder"
        ) from error

    def hashes(model: Model | None) -> set[str]:
        return {file.sha256 for file in model.files()} if model else set()

    for kind in earlier.models.keys() - {recipe.kind for recipe in recipes}:
        if hashes(earlier[kind]) != hashes(kept.get(kind)):
            raise InputError(
                f"{out} holds a {kind} model that would be lost; keep it with --base {out}, or"
                " choose another folder"
            )
    files = [file.path for model in earlier.models.values() for file in model.files()]
    for graph in earlier.graphs():
        files += earlier.folder.glob(f"{graph.name}.batch*.engine")
    return [MANIFEST, *(path.name for path in files)]


def _add_recipe(writer: BundleWriter, recipe: Recipe) -> None:
    from connectome_export.tracing import to_onnx

    writer.add_model(recipe.kind, recipe.nodes, recipe.metadata, recipe.arrays)
    for name, graph in recipe.graphs.items():
        traced = to_onnx(graph)
        writer.add_graph(recipe.kind, name, traced, as_loop(traced, graph.per_step))


def _add_inherited(writer: BundleWriter, kind: str, model: Model) -> None:
    arrays = {name: model.array(name) for name in model.array_files}
    writer.add_model(kind, model.nodes, model.metadata, arrays)
    for name, graph in model.graphs.items():
        files = filter(None, (graph.file, graph.loop_file))
        writer.add_graph(kind, name, *(onnx.load_from_string(file.read()) for file in files))


def _target(tensorrt: TensorRT) -> Gpu | None:
    try:
        return find_gpu()
    except DeviceError as error:
        if tensorrt.is_rtx:
            return None
        raise DeviceError(f"{tensorrt.version} needs a GPU to build engines: {error}") from error


def _add_engines(bundle: Bundle, tensorrt: TensorRT, gpu: Gpu | None) -> None:
    for graph in bundle.graphs():
        require_portable(graph)
    for graph in bundle.graphs():
        plan = tensorrt.build_and_keep(graph, 1, gpu)
        (bundle.folder / tensorrt.file_name(graph, 1, gpu)).write_bytes(plan)
