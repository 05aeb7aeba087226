"""What this machine has, whether it agrees with the CPU, and how fast it is."""

import platform
from collections.abc import Iterator
from pathlib import Path

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.devices import NO_DRIVER, has_driver
from connectome_runtime.inference.gpu import cache, paths, selection
from connectome_runtime.inference.gpu.stream import find_gpu
from connectome_runtime.inference.gpu.trial import Demo, Trials, installed
from connectome_runtime.inference.onnx_cpu import onnxruntime
from connectome_runtime.threads import thread_count

PACKAGES = (
    "connectome-edge numpy numba onnxruntime onnxruntime-gpu onnx tensorrt tensorrt-cu12"
    " tensorrt-cu13 tensorrt-rtx cuda-bindings numba-cuda"
)
# Each pair installs into one folder, so the later overwrites the earlier, and pip sees no fault.
CONFLICTS = (("onnxruntime", "onnxruntime-gpu"), ("tensorrt-cu12", "tensorrt-cu13"))
DRIVER_FILE = Path("/sys/module/nvidia/version")


def diagnose(bundle: Bundle, fp16: bool = False) -> Iterator[str]:
    """The lines of a report, each as soon as it is known. GPU paths are compared afresh.

    Ends in a DeviceError if not even the CPU path works.
    """
    yield _line("System", f"{platform.platform()}, Python {platform.python_version()}")
    yield _line("Threads", str(thread_count()))
    versions = {package: installed(package) for package in PACKAGES.split()}
    yield _line("Libraries", ", ".join(f"{name} {v}" for name, v in versions.items() if v))
    yield _line("Not installed", ", ".join(name for name, v in versions.items() if not v))
    conflicts = [pair for pair in CONFLICTS if all(versions[name] for name in pair)]
    for first, second in conflicts:
        yield _line(
            "Conflict",
            f"{first} and {second} overwrite each other; uninstall both, then install one",
        )
    if not conflicts:
        yield _line("Conflicts", "none")
    yield _line("Bundle", f"{', '.join(bundle.models)} ({bundle.sha256[:12]}), hashes match")
    onnxruntime()
    yield from _devices(bundle, fp16)


def _devices(bundle: Bundle, fp16: bool) -> Iterator[str]:
    try:
        if not has_driver():
            raise DeviceError(NO_DRIVER)
        with paths.as_device_error():
            gpu = find_gpu()
    except DeviceError as error:
        yield _line("GPU", f"none in use: {error}")
        yield _cpu_line(Demo(bundle))
        yield _line("--device auto", "cpu")
        return
    driver = DRIVER_FILE.read_text().strip() + ", " if DRIVER_FILE.is_file() else ""
    yield _line("GPU", f"{gpu.name}, compute capability {gpu.capability}")
    yield _line("Driver", f"{driver}for CUDA {gpu.driver}")
    yield _line("Cache", str(cache.folder()))
    trials, tried = Trials(gpu, bundle, again=True), []
    yield _cpu_line(trials.demo)
    for candidate in selection.candidates(gpu, trials, fp16):
        tried.append(candidate)
        text = f"unusable: {candidate.problem}"
        if not candidate.problem and candidate.verdict:
            text = f"{candidate.verdict.seconds * 1000:.1f} ms; {candidate.verdict.detail}"
        yield _line(selection.TITLES[candidate.path], text)
    yield _line("--device auto", selection.best_of(tried, gpu, fp16).description)


def _cpu_line(demo: Demo) -> str:
    voxels, networks = demo.cpu_voxels[1] * 1000, demo.cpu_networks[1] * 1000
    return _line(
        "CPU",
        f"voxel stages {voxels:.0f} ms, networks {networks:.0f} ms (warm, simulated demo scan)",
    )


def _line(title: str, text: str) -> str:
    return f"{title + ':':22}{text}"
