"""What TensorRT takes, FP16, and which engines are loaded."""

import hashlib
import os
from dataclasses import replace

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from connectome_export.bundling import export
from connectome_export.portability import obstacles
from connectome_export.writing import BundleWriter
from connectome_runtime.errors import ConnectomeError, DeviceError
from connectome_runtime.inference.devices import choose, has_driver
from connectome_runtime.inference.gpu import engines
from connectome_runtime.inference.gpu.half import to_half
from connectome_runtime.inference.gpu.stream import Gpu, find_gpu
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.parity import deviation
from tests.backends.toy import one_step

GRID_SAMPLE_3D = """(float[batch,1,4,4,4] x, float[batch,2,2,2,3] grid) => (float[batch,1,2,2,2] y)
    {y = GridSample(x, grid)}"""
DETERMINANT = "(float[batch,3,3] x) => (float[batch] y) {y = Det(x)}"
SCATTER_ADD = """(float[batch,4] x, int64[batch,4] i) => (float[batch,4] y)
    {y = ScatterElements<axis=1, reduction="add">(x, i, x)}"""
COMPUTED_AXES = "(float[batch,4] x, int64[1] a) => (float[batch,1] y) {y = ReduceSum(x, a)}"
RELU = "(float[batch,4] x) => (float[batch,4] y) {y = Relu(x)}"


def model(text, opset=20):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": {opset}]> g {text}')


def bundle_of(text, folder):
    folder.mkdir()
    writer = BundleWriter(folder)
    writer.add_model("gtg", 4, {}, {})
    writer.add_graph("gtg", "g", model(text))
    return writer.finish()


def test_a_graph_that_rtx_builds_is_rejected_if_tensorrt_10_would_not(rtx, tmp_path):
    bundle = bundle_of(GRID_SAMPLE_3D, tmp_path / "base")
    assert rtx.build(bundle.graphs()[0], 1, None)
    with pytest.raises(ConnectomeError, match="TensorRT 10 does not take GridSample on 5 dim"):
        export([], tmp_path / "out", base=bundle, tensorrt=rtx)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("text", "opset", "expected"),
    [
        (RELU, 20, []),
        (RELU, 21, ["opset 21"]),
        (DETERMINANT, 20, ["the operator Det"]),
        (SCATTER_ADD, 20, ["ScatterElements with reduction=b'add'"]),
        (COMPUTED_AXES, 20, ["ReduceSum with computed axes"]),
    ],
)
def test_obstacles_to_tensorrt_10(text, opset, expected):
    assert list(obstacles(model(text, opset))) == expected


def test_the_parsers_refusal_is_one_line(rtx, tmp_path, capfd):
    graph = bundle_of(DETERMINANT, tmp_path / "base").graphs()[0]
    with pytest.raises(DeviceError, match=r"^tensorrt_rtx [^\n]* cannot read gtg.g: [^\n]*$"):
        rtx.build(graph, 1, None)
    assert capfd.readouterr() == ("", "")


def test_the_builder_fixes_every_shape(rtx, step, monkeypatch):
    shapes, real = {}, rtx.api.Builder.build_serialized_network

    def spy(builder, network, config):
        tensors = [network.get_input(i) for i in range(network.num_inputs)]
        tensors += [network.get_output(i) for i in range(network.num_outputs)]
        shapes.update({tensor.name: tuple(tensor.shape) for tensor in tensors})
        assert not config.get_flag(rtx.api.BuilderFlag.TF32)
        return real(builder, network, config)

    monkeypatch.setattr(rtx.api.Builder, "build_serialized_network", spy)
    assert rtx.build(step, 4, None)
    ports = {**step.inputs, **step.outputs}
    assert shapes == {name: port.shape_at(4) for name, port in ports.items()}


def test_fp16_is_for_products_and_norms_and_softmax_stay_in_fp32(step):
    half = onnx.load_from_string(to_half(step.file.read()))
    onnx.checker.check_model(half, full_check=True)
    graph = onnx.shape_inference.infer_shapes(half).graph
    types = {v.name: v.type.tensor_type.elem_type for v in (*graph.value_info, *graph.output)}
    narrow = {n.op_type for n in graph.node if types[n.output[0]] == onnx.TensorProto.FLOAT16}
    assert narrow == {"Cast", "Conv", "MatMul"}
    assert {"InstanceNormalization", "LayerNormalization", "Softmax"} < {
        node.op_type for node in graph.node
    }

    inputs = one_step(1)
    inputs["x"] *= 1000  # the squares in a norm would overflow
    found = ReferenceEvaluator(half).run(["pooled"], inputs)[0]
    assert 1e-6 < deviation(found, CpuRunner().run(step, inputs)["pooled"]) < 3e-3


def test_an_engine_is_named_by_all_that_it_depends_on(rtx, step):
    gpu = Gpu("A", "9.0", "13.0")
    other_graph = replace(step, file=replace(step.file, sha256=hashlib.sha256().hexdigest()))
    names = [
        rtx.file_name(step, 1, gpu),
        rtx.file_name(other_graph, 1, gpu),
        rtx.file_name(step, 2, gpu),
        rtx.file_name(step, 1, replace(gpu, name="B")),
        engines.TensorRT((engines.RTX,), fp16=True).file_name(step, 1, gpu),
    ]
    rtx.version += ".1"
    assert len({*names, rtx.file_name(step, 1, gpu)}) == 6


def first_run(bundle):
    graph = bundle["diffuser"].graphs["step"]
    return choose("tensorrt", bundle, scans=False).runner.run(graph, one_step(1))["next_x"]


def test_an_engine_is_built_once_and_again_if_damaged(machine, toy, gpu_cache):
    assert np.array_equal(first_run(toy), first_run(toy))
    assert len(machine.built) == 1
    (engine,) = gpu_cache.glob("*.engine")
    engine.write_bytes(b"damaged")
    first_run(toy)
    assert len(machine.built) == 2


def test_a_bundles_engines_are_loaded_only_when_named(
    machine, rtx, toy, tmp_path, gpu_cache, monkeypatch
):
    bundle = export([], tmp_path / "received", base=toy, tensorrt=rtx).bundle

    def builds_on_a_fresh_machine():
        for path in gpu_cache.iterdir():
            path.unlink()
        machine.built.clear()
        first_run(bundle)
        return bool(machine.built)

    assert builds_on_a_fresh_machine()
    monkeypatch.setenv("CONNECTOME_ENGINES", str(bundle.folder))
    assert not builds_on_a_fresh_machine()
    monkeypatch.setenv("CONNECTOME_ENGINES", str(tmp_path / "mistyped"))
    with pytest.raises(DeviceError, match="mistyped, which is not a folder"):
        first_run(bundle)


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_a_cache_that_others_can_write_to_is_not_used(machine, toy, gpu_cache, caplog):
    first_run(toy)
    gpu_cache.chmod(0o777)
    first_run(toy)
    assert len(machine.built) == 2
    assert "other users can write" in caplog.text


def test_an_engine_with_other_shapes_is_never_run(machine, rtx, toy, step, gpu_cache):
    gpu_cache.mkdir(mode=0o700)
    (gpu_cache / rtx.file_name(step, 1, find_gpu())).write_bytes(rtx.build(step, 2, None))
    with pytest.raises(DeviceError, match="delete that engine"):
        first_run(toy)
    assert machine.enqueued == 0


@pytest.mark.skipif(has_driver(), reason="needs a machine with no NVIDIA driver")
def test_full_tensorrt_is_not_started_without_a_gpu(rtx, toy, tmp_path, monkeypatch):
    monkeypatch.setattr(engines.TensorRT, "is_rtx", False)
    with pytest.raises(DeviceError, match="needs a GPU to build engines"):
        export([], tmp_path / "out", base=toy, tensorrt=rtx)
