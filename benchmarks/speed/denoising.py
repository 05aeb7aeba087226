"""The denoising loop beside PyTorch eager, and the cost of generating, training and exporting."""

import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import seconds, table
from connectome_export.bundling import export
from connectome_export.eager import EagerRunner
from connectome_export.models.diffuser import recipes
from connectome_runtime.imaging.measure import measure
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.diffuser import generate, levels, plan, population
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.simulation.demo import demo_scan
from connectome_training.data.pairs import Head, variant_pairs
from connectome_training.diffuser.autoencoder import LATENT
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.diffuser.train import fit_model

TARGETS = {"edge": 5, "paper": 3}
STEPS = 100


def rows() -> Iterator[tuple[str, str, str]]:
    yield from _scan_rows()
    for preset in TARGETS:
        yield from _preset_rows(preset)


def _scan_rows() -> Iterator[tuple[str, str, str]]:
    bundle, runner, scan = Bundle.load(), CpuRunner(), demo_scan()
    head = Head("a", "demo", scan, measure(scan))
    for samples in (0, 32):
        taken = seconds(lambda n=samples: generate(head.measurement, bundle, runner, samples=n))
        what = f"{samples} samples" if samples else "features to matrix"
        yield f"ConnectomeDiffuser, {what}", f"{taken * 1e3:.0f} ms", "the shipped bundle"

    examples = []

    def simulate() -> None:
        examples[:] = variant_pairs(head, 2, {}, np.random.default_rng(0))

    taken = seconds(simulate, repeats=1)
    yield "Simulating a training example", f"{taken / len(examples):.2f} s", "3 mm voxels"
    examples = [replace(example, person=person) for example in examples for person in "ab"] * 16
    config = replace(PRESETS["edge"], epochs=1)
    taken = seconds(lambda: fit_model(examples, config), repeats=1)
    yield "Training `edge`, an example", f"{taken / len(examples) * 1e3:.1f} ms", "on the CPU"


def _preset_rows(preset: str) -> Iterator[tuple[str, str, str]]:
    """With untrained weights, which take the same time."""
    found = recipes(ConnectomeDiffuser(PRESETS[preset]).checkpoint(population(Bundle.load()), {}))
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        model = export(found, Path(folder, "bundle")).bundle["diffuser"]
        yield f"Exporting `{preset}`", f"{time.perf_counter() - began:.0f} s", "with its checks"

        start, per_step = plan(STEPS, 0, LATENT, np.random.default_rng(0))
        per_step["bias"] = model.array("step_biases")[levels(STEPS) - 1]
        inputs = found[0].graphs["denoiser"].inputs
        fixed = {name: inputs[name].numpy() for name in inputs.keys() - {"latent", *per_step}}
        arguments = (model.graphs["denoiser"], {"latent": start}, fixed, per_step)
        ours, eager = (
            seconds(lambda runner=runner: runner.loop(*arguments), 9 if preset == "edge" else 3)
            for runner in (CpuRunner(), EagerRunner(found))
        )
    peer = f"PyTorch eager {eager * 1e3:.0f} ms: {eager / ours:.1f}x (target {TARGETS[preset]}x)"
    yield f"{STEPS} denoising steps, `{preset}`", f"{ours * 1e3:.0f} ms", peer


if __name__ == "__main__":
    table(("What", "Ours", "Peer or note"), rows())
