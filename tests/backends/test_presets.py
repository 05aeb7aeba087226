"""Every graph of every model in both presets: really built, and tried in FP16."""

import subprocess
import sys

import pytest
from benchmarks import gpu
from benchmarks.presets import PRESETS, untrained_recipes
from onnx.reference import ReferenceEvaluator

from connectome_export.bundling import export
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.gpu.half import to_half
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.parity import HALF_TOLERANCE, worst
from tests.backends.toy import toy_recipe

GRAPHS = {
    *(f"diffuser.{name}" for name in ("template", "encoder", "denoiser", "decoder", "classifier")),
    *("gtg.encoder", "gtg.decoder", "classifier.classifier"),
}
# In a process of its own, since the builder can crash. PyTorch cannot be imported there.
BUILD = """
import sys
sys.modules["torch"] = None
from connectome_export.cli import main
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.gpu.engines import TensorRT

out, base = sys.argv[1:]
main(["-o", out, "--base", base, "--tensorrt"], standalone_mode=False)
for graph in Bundle.load(out).graphs():
    assert TensorRT(fp16=True).build(graph, 4, None)
"""


@pytest.fixture(scope="module", params=PRESETS)
def exported(request, tmp_path_factory):
    recipes = untrained_recipes(request.param)
    return recipes, export(recipes, tmp_path_factory.mktemp(request.param)).bundle


def build_engines(bundle, folder, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    done = subprocess.run(
        [sys.executable, "-c", BUILD, folder / "out", bundle.folder], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return {
        path.name.split(".batch")[0] for path in folder.glob("out/*.engine") if path.stat().st_size
    }


def test_every_engine_is_built(rtx, exported, tmp_path, monkeypatch):
    assert build_engines(exported[1], tmp_path, monkeypatch) == GRAPHS


def test_every_engine_of_the_shipped_bundle_is_built(rtx, tmp_path, monkeypatch):
    shipped = Bundle.load()
    assert build_engines(shipped, tmp_path, monkeypatch) == {g.name for g in shipped.graphs()}


def test_fp16_stays_close_to_fp32(exported):
    """In the reference evaluator, since ONNX Runtime's CPU provider would hide an overflow."""
    (diffuser, *_), bundle = exported
    for name, graph in bundle["diffuser"].graphs.items():
        inputs = gpu.one_example(diffuser.graphs[name])
        outputs = ReferenceEvaluator(to_half(graph.file.read())).run(None, inputs)
        found = dict(zip(graph.outputs, outputs, strict=True))
        assert 0 < worst(found, CpuRunner().run(graph, inputs))[0] < HALF_TOLERANCE, name


def test_the_gpu_benchmark_marks_the_path_that_differs(machine, toy):
    machine.gain["cuda"] = 1.5
    rows = list(gpu.network_rows([toy_recipe()], toy, eager_device="cpu"))
    assert {row[0] for row in rows} == {
        "diffuser.step",
        "diffuser.step, 100 steps",
        "diffuser, end to end",
    }
    assert {row[1] for row in rows if gpu.FAILED in row} == {"cuda", "cuda FP16"}
    assert {row[1] for row in rows if gpu.FAILED not in row} == {"tensorrt", "tensorrt FP16"}
