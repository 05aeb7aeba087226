"""Every GPU parity check and timing, beside PyTorch eager on the same GPU.

    python -m benchmarks.gpu [SCAN]

Exits non-zero unless every path ran and agreed with the CPU.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import torch

from benchmarks.common import seconds, table
from benchmarks.presets import PRESETS, untrained_recipes
from connectome_export.bundling import export
from connectome_export.eager import EagerRunner
from connectome_export.recipe import GraphRecipe, Recipe
from connectome_export.verification import example_inputs
from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.devices import choose
from connectome_runtime.inference.doctor import diagnose
from connectome_runtime.inference.gpu.paths import GPU_PATHS
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.parity import HALF_TOLERANCE, TOLERANCE, worst
from connectome_runtime.inference.runner import NEXT, Arrays, Runner
from connectome_runtime.io.scans import read_scan
from connectome_runtime.options import Options
from connectome_runtime.pipeline import Pipeline
from connectome_runtime.scan import Scan
from connectome_runtime.simulation.demo import demo_scan

STEPS = 100
FAILED = "FAILED"
LEAST_CORRELATION = 0.99

Row = tuple[object, ...]
Job = Callable[[Runner], Arrays]


def one_example(source: GraphRecipe) -> Arrays:
    return {
        port: x if port in source.shared else x[:1] for port, x in example_inputs(source).items()
    }


def jobs(recipes: Sequence[Recipe], bundle: Bundle) -> Iterator[tuple[str, Job]]:
    for recipe in recipes:
        for name, graph in bundle[recipe.kind].graphs.items():
            source = recipe.graphs[name]
            inputs = one_example(source)
            yield graph.name, partial(Runner.run, graph=graph, inputs=inputs)
            if state := {port: inputs[port] for port in inputs if NEXT + port in graph.outputs}:
                changing = ("noise", *source.shared)
                per_step = {port: np.stack([inputs[port]] * STEPS) for port in changing}
                constants = {p: inputs[p] for p in inputs.keys() - state - per_step.keys()}
                arrays = {"state": state, "constants": constants, "per_step": per_step}
                yield f"{graph.name}, {STEPS} steps", partial(Runner.loop, graph=graph, **arrays)
        yield f"{recipe.kind}, end to end", partial(recipe.end_to_end, bundle)


def network_rows(recipes: Sequence[Recipe], bundle: Bundle, eager_device: str) -> Iterator[Row]:
    """(what, path, deviation from the CPU, ms, PyTorch eager's ms)"""
    cpu, eager, runners = CpuRunner(), EagerRunner(recipes, eager_device), {}
    for what, job in jobs(recipes, bundle):
        expected, peer = job(cpu), _milliseconds(partial(job, eager))
        for path, fp16 in product(GPU_PATHS, (False, True)):
            title = path + " FP16" * fp16
            try:
                if title not in runners:
                    runners[title] = choose(path, bundle, scans=False, fp16=fp16).runner
                took = _milliseconds(partial(job, runners[title]))
                deviation, _ = worst(job(runners[title]), expected)
                if deviation > (HALF_TOLERANCE if fp16 else TOLERANCE):
                    raise DeviceError(f"differs from the CPU by {deviation:.2g}")
                yield what, title, deviation, took, peer
            except DeviceError as error:
                yield what, title, FAILED, str(error), peer


def subject_rows(scan: Scan) -> Iterator[Row]:
    """(device, the least r with the CPU's matrices, ms, ms by stage), from voxels in memory"""
    results = {}
    for device in ("cpu", *GPU_PATHS):
        try:
            work = partial(Pipeline(device=device).process, scan)
            took, results[device] = _milliseconds(work), work()
        except DeviceError as error:
            yield device, FAILED, str(error), ""
            continue
        r = min(
            _correlation(getattr(results[device], name), getattr(results["cpu"], name))
            for name in ("measured", "connectome", "reconstructed")
        )
        stages = ", ".join(f"{name} {s * 1e3:.0f}" for name, s in results[device].seconds.items())
        yield device, r if r >= LEAST_CORRELATION else FAILED, took, stages


def _correlation(found: np.ndarray | None, expected: np.ndarray | None) -> float:
    if found is None or expected is None:
        return -1.0
    pair = np.log1p(np.nan_to_num([found.ravel(), expected.ravel()]))
    return float(np.corrcoef(pair)[0, 1])


def _milliseconds(work: Callable[[], object]) -> float:
    return seconds(work, repeats=9) * 1000  # every job ends by copying its result to the host


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("This needs an NVIDIA GPU and a CUDA build of PyTorch. Nothing was measured.")
    print(*diagnose(Bundle.load()), sep="\n")
    rows = []

    def show(header: Sequence[str], measured: Iterator[Row]) -> None:
        table(header, (rows.append(row) or row for row in measured))

    for preset in PRESETS:
        recipes = untrained_recipes(preset)
        with tempfile.TemporaryDirectory() as folder:
            bundle = export(recipes, Path(folder)).bundle
            header = (f"`{preset}`, random weights", "Path", "Deviation", "ms", "PyTorch eager, ms")
            show(header, network_rows(recipes, bundle, "cuda"))
    scan = read_scan(Path(sys.argv[1]), Options()) if sys.argv[1:] else demo_scan(2.0, 32)
    show(("A subject, warm (goal: 100 ms)", "r with the CPU", "ms", "Stages"), subject_rows(scan))
    if failures := sum(FAILED in row for row in rows):
        sys.exit(f"{failures} of {len(rows)} checks failed")


if __name__ == "__main__":
    main()
