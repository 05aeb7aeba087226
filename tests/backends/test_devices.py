"""Choosing a device, the first-use comparison and the doctor, with the shipped bundle."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import onnxruntime
import pytest
from benchmarks import gpu
from pytest import approx

from connectome_runtime.errors import DeviceError
from connectome_runtime.imaging.device import CPU, CpuDevice
from connectome_runtime.imaging.measure import measure
from connectome_runtime.inference import devices, doctor
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.devices import choose
from connectome_runtime.inference.diffuser import generate
from connectome_runtime.inference.gpu import engines, paths, trial
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.simulation import demo

demo_scan = cache(demo.demo_scan)


@cache
def measurement():
    return measure(demo_scan())


@pytest.fixture(scope="module")
def shipped():
    return Bundle.load()


@pytest.fixture(autouse=True)
def measured_once(monkeypatch):
    def quick(scan, device):
        return getattr(device, "fault", lambda found: found)(measurement())

    monkeypatch.setattr(demo, "demo_scan", demo_scan)
    monkeypatch.setattr(trial, "measure", quick)


@pytest.fixture
def box(machine, monkeypatch):
    """The stand-in machine, with voxel stages on its GPU and with stated times."""
    machine.voxels, machine.trials = CpuDevice(), 0
    machine.seconds = {"tensorrt_rtx": 0.001, "onnxruntime": 0.002, "cpu": 0.02}
    networks, voxels = trial.Demo.networks, trial.Demo.voxels

    def timed_networks(self, runner):
        machine.trials += 1
        library = getattr(runner, "version", "cpu").split()[0]
        return networks(self, runner)[0], machine.seconds[library]

    def timed_voxels(self, device):
        machine.trials += 1
        return voxels(self, device)[0], 0.5 if device is CPU else 0.05

    monkeypatch.setattr(trial.Demo, "networks", timed_networks)
    monkeypatch.setattr(trial.Demo, "voxels", timed_voxels)
    monkeypatch.setattr(paths, "open_voxels", lambda: machine.voxels)
    return machine


@pytest.fixture
def no_driver(monkeypatch):
    for module in (devices, doctor):
        monkeypatch.setattr(module, "has_driver", lambda: False)


@pytest.mark.skipif(devices.has_driver(), reason="needs a machine with no NVIDIA driver")
def test_auto_imports_nothing_on_a_machine_with_no_driver():
    script = """
import sys
from connectome_runtime.inference.devices import Bundle, choose
backend = choose("auto", Bundle.load())
heavy = ("cuda", "tensorrt", "numba", "onnx", "torch", "connectome_runtime.inference.gpu")
print(backend.name, backend.notes, [name for name in sys.modules if name.startswith(heavy)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "cpu () []\n"


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_named_device_that_is_absent_is_an_error(no_driver, toy, device):
    with pytest.raises(DeviceError, match=f"device {device} is not available: no NVIDIA driver"):
        choose(device, toy)


def test_a_driver_with_no_visible_gpu(box, toy):
    box.cudart.count = 0
    backend = choose("auto", toy)
    assert backend.name == "cpu"
    assert "no CUDA-capable device" in backend.notes[0]
    with pytest.raises(DeviceError, match="no CUDA-capable device"):
        choose("tensorrt", toy)


@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_every_back_end_draws_the_same_connectomes(box, shipped, device):
    backend = choose(device, shipped)
    assert (backend.name, backend.voxels) == (device, box.voxels)
    found, expected = (
        generate(measurement(), shipped, runner, samples=2, seed=5)
        for runner in (backend.runner, CpuRunner())
    )
    np.testing.assert_allclose(found.samples, expected.samples, rtol=1e-3, atol=0.11)


def test_auto_takes_the_fastest_path_and_remembers(box, shipped):
    assert choose("auto", shipped).description == (
        "Stand-in GPU (networks: TensorRT; voxel stages: GPU)"
    )
    assert len(box.built) == len(shipped.graphs())
    box.trials = 0
    assert (choose("auto", shipped).name, box.trials) == ("tensorrt", 0)

    box.cudart.name, box.seconds["tensorrt_rtx"] = b"Another GPU", 0.003
    assert choose("auto", shipped).name == "cuda"


def test_a_path_that_differs_is_rejected_for_good(box, shipped):
    box.gain["tensorrt"] = 1.02
    backend = choose("auto", shipped)
    assert backend.name == "cuda"
    assert "TensorRT, not used: the GPU's" in backend.notes[0]
    box.trials = 0
    with pytest.raises(DeviceError, match="differs from the CPU's"):
        choose("tensorrt", shipped)
    assert box.trials == 0


@pytest.mark.parametrize("scale", [1.2, np.nan])
def test_voxel_stages_that_differ_are_rejected(box, shipped, scale):
    box.voxels.fault = lambda m: replace(
        m, tracts=replace(m.tracts, weights=m.tracts.weights * scale)
    )
    backend = choose("auto", shipped)
    assert (backend.name, backend.voxels) == ("tensorrt+cpu", CPU)
    with pytest.raises(DeviceError, match="Voxel stages on CUDA: differs from the CPU"):
        choose("tensorrt", shipped)


def test_auto_passes_over_what_is_missing_or_slow_and_says_so(box, shipped, monkeypatch):
    def missing(name):
        asked.append(name)
        raise ModuleNotFoundError(name=name)

    asked = []
    monkeypatch.setattr(engines, "import_module", missing)
    box.seconds["onnxruntime"] = 1.0
    backend = choose("auto", shipped)
    assert asked == ["tensorrt"]  # never TensorRT-RTX, whose licence excludes medical use
    assert backend.name == "cpu+cuda"
    assert "not installed" in backend.notes[0]
    assert "slower than the CPU" in backend.notes[1]


def test_a_path_that_passed_but_no_longer_starts_is_left(box, shipped):
    box.seconds["onnxruntime"] = 0.0001
    assert choose("auto", shipped).name == "cuda"
    box.cuda_is_missing = True
    assert choose("auto", shipped).name == "tensorrt"


def test_cuda_with_the_cpu_wheel_is_an_error(box, toy, monkeypatch):
    monkeypatch.setattr(onnxruntime, "get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.raises(DeviceError, match="built for the CPU alone"):
        choose("cuda", toy)


def test_fp16_has_a_verdict_of_its_own(box, shipped):
    choose("tensorrt", shipped)
    box.trials = 0
    assert choose("tensorrt", shipped, fp16=True).name == "tensorrt-fp16"
    assert box.trials > 0


def test_the_gpu_benchmark_runs_a_whole_subject_on_each_device(box, monkeypatch):
    monkeypatch.setattr(gpu, "_milliseconds", lambda work: 1.0)
    box.gain["cuda"] = 2.0
    agreement = {row[0]: row[1] for row in gpu.subject_rows(demo_scan())}
    assert agreement == {"cpu": approx(1), "tensorrt": approx(1), "cuda": gpu.FAILED}


def report(bundle):
    pairs = (line.split(":", 1) for line in doctor.diagnose(bundle))
    return {title: text.strip() for title, text in pairs}


def test_the_doctor_without_a_gpu_finds_both_onnx_runtimes(no_driver, shipped, monkeypatch):
    monkeypatch.setattr(doctor, "installed", {"onnxruntime": "1.1", "onnxruntime-gpu": "1.2"}.get)
    lines = report(shipped)
    assert lines["Libraries"] == "onnxruntime 1.1, onnxruntime-gpu 1.2"
    assert lines["Conflict"].startswith("onnxruntime and onnxruntime-gpu overwrite each other")
    assert (lines["GPU"], lines["--device auto"]) == ("none in use: " + devices.NO_DRIVER, "cpu")


def test_the_doctor_compares_afresh_and_renews_the_verdict(box, shipped):
    box.gain["tensorrt"] = 2.0
    assert choose("auto", shipped).name == "cuda"
    box.gain = {"tensorrt": 1.0, "cuda": 2.0}
    lines = report(shipped)
    assert lines["GPU"] == "Stand-in GPU, compute capability 9.0"
    assert lines["Driver"].endswith("for CUDA 13.2")
    assert lines["CPU"].startswith("voxel stages 500 ms, networks 20 ms")
    assert lines["TensorRT"].startswith("1.0 ms; agrees with the CPU")
    assert lines["ONNX Runtime on CUDA"].startswith("unusable")
    assert choose("auto", shipped).name == "tensorrt"
