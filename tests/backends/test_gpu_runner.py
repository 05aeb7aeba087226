"""Buffers, bindings and the loop, on the stand-in GPU."""

import gc
import inspect
import re

import numpy as np
import onnxruntime
import pytest
from numpy.testing import assert_allclose

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.devices import choose, has_driver
from connectome_runtime.inference.gpu import stream
from connectome_runtime.inference.gpu.runner import Mismatch
from connectome_runtime.inference.onnx_cpu import CpuRunner
from tests.backends import standin
from tests.backends.toy import one_step, step_inputs

both_paths = pytest.mark.parametrize("path", ["tensorrt", "cuda"])


def runner_for(path, bundle, fp16=False):
    return choose(path, bundle, scans=False, fp16=fp16).runner


@both_paths
@pytest.mark.parametrize("batch", [1, 3, 70])
def test_runs_and_loops_give_the_cpus_results(machine, toy, step, path, batch):
    gpu, cpu = runner_for(path, toy), CpuRunner()
    for seed, steps in enumerate([7, 7, 4, 7]):
        inputs = step_inputs(batch, steps, seed)
        assert_allclose(gpu.loop(step, *inputs)["x"], cpu.loop(step, *inputs)["x"], atol=1e-5)
        found, expected = (runner.run(step, one_step(batch, seed)) for runner in (gpu, cpu))
        for name in ("next_x", "pooled"):
            assert_allclose(found[name], expected[name], atol=1e-5)


def test_a_warm_loop_of_100_steps_is_one_launch(machine, toy, step):
    runner = runner_for("tensorrt", toy)
    runner.loop(step, *step_inputs(1, 100))
    machine.cudart.calls.clear()
    enqueued, inputs = machine.enqueued, step_inputs(1, 100, seed=1)
    found = runner.loop(step, *inputs)

    assert machine.enqueued == enqueued
    assert machine.cudart.calls == {
        "cudaMemcpyHostToDevice": 4,  # the state, the context, all noise and all coefficients
        "cudaGraphLaunch": 1,
        "cudaMemcpyDeviceToHost": 1,
        "cudaMemcpyAsync": 5,
        "cudaStreamSynchronize": 1,
    }
    assert_allclose(found["x"], CpuRunner().loop(step, *inputs)["x"], atol=1e-5)


def test_the_onnx_runtime_loop_stays_on_the_device(machine, toy, step):
    runner = runner_for("cuda", toy)
    runner.loop(step, *step_inputs(1, 100))
    machine.cudart.calls.clear()
    runner.loop(step, *step_inputs(1, 100))
    calls = machine.cudart.calls
    assert (calls["cudaMemcpyHostToDevice"], calls["cudaMemcpyDeviceToHost"]) == (4, 1)
    assert [settings["enable_cuda_graph"] for settings in machine.onnx_settings] == ["1"]


def test_a_loop_that_cannot_be_captured_runs_step_by_step(machine, toy, step, caplog):
    machine.capture_fails = True
    runner, inputs = runner_for("tensorrt", toy), step_inputs(1, 5)
    for _ in range(2):
        assert_allclose(runner.loop(step, *inputs)["x"], CpuRunner().loop(step, *inputs)["x"])
    assert caplog.text.count("step by step") == 1
    assert not machine.cudart.capturing


@both_paths
def test_results_belong_to_the_caller(machine, toy, step, path):
    runner = runner_for(path, toy)
    first = runner.run(step, one_step(1))["next_x"]
    kept = first.copy()
    runner.run(step, one_step(1, seed=1))
    assert np.array_equal(first, kept)


@both_paths
def test_a_dropped_runner_frees_all_that_it_held(machine, toy, step, path):
    runner = runner_for(path, toy)
    runner.loop(step, *step_inputs(1, 3))
    assert machine.cudart.memory
    del runner
    gc.collect()
    assert not (machine.cudart.memory or machine.cudart.graphs or machine.cudart.queues)


def test_stacks_of_any_length_need_few_engines(machine, toy, step):
    runner = runner_for("tensorrt", toy)
    for batch in (3, 4, 65, 200):
        runner.run(step, one_step(batch))
    assert machine.built == [("diffuser.step", 4), ("diffuser.step", 64)]


@both_paths
def test_a_wrong_first_answer_is_refused(machine, toy, step, path):
    machine.gain[path] = 1.01
    with pytest.raises(Mismatch, match=r"diffuser.step differs from the CPU's by 0.01"):
        runner_for(path, toy).run(step, one_step(1))


def test_a_later_overflow_is_refused(machine, toy, step):
    runner = runner_for("tensorrt", toy, fp16=True)
    runner.run(step, one_step(1))
    machine.gain["tensorrt"] = np.inf
    with pytest.raises(Mismatch, match="leave out --fp16"):
        runner.run(step, one_step(1))


def test_onnx_runtimes_silent_fallback_is_an_error(machine, toy, step):
    machine.cuda_is_missing = True
    with pytest.raises(DeviceError, match="fell back to the CPU"):
        runner_for("cuda", toy).run(step, one_step(1))


def test_operators_left_on_the_cpu_are_reported(machine, toy, step, caplog):
    machine.lacks_an_operator = True
    runner_for("cuda", toy).run(step, one_step(1))
    assert "some operators of diffuser.step on the CPU" in caplog.text
    assert [settings["enable_cuda_graph"] for settings in machine.onnx_settings] == ["0"]


def methods(cls):
    """The public members, each with its parameters' names, or None for a property."""
    return {
        name: list(inspect.signature(member).parameters) if callable(member) else None
        for name, member in vars(cls).items()
        if not name.startswith("_")
    }


@pytest.mark.parametrize("name", ["Runtime", "ICudaEngine", "IExecutionContext"])
def test_the_stand_ins_have_tensorrts_signatures(rtx, name):
    for method, parameters in methods(getattr(standin, name)).items():
        real = getattr(getattr(rtx.api, name), method)
        if parameters is None:
            assert isinstance(real, property)
            continue
        overloads = re.findall(rf"{method}\((self: .*)\) ->", real.__doc__)
        required = [
            [part.split(":")[0] for part in overload.split(", ") if " = " not in part]
            for overload in overloads
        ]
        assert parameters in required


def test_the_stand_in_has_onnx_runtimes_signatures():
    for method, parameters in methods(standin.CudaInferenceSession).items():
        real = getattr(onnxruntime.InferenceSession, method)
        assert parameters == list(inspect.signature(real).parameters)


@pytest.mark.skipif(has_driver(), reason="needs a machine with no NVIDIA driver")
def test_the_real_bindings_report_a_missing_driver_cleanly():
    pytest.importorskip("cuda.bindings.runtime")
    for work in (stream.find_gpu, stream.Stream):
        with pytest.raises(DeviceError, match="driver version is insufficient"):
            work()
