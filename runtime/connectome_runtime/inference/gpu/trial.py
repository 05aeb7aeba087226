"""The comparison of a GPU path with the CPU on the demo scan, made once on each machine."""

import json
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cached_property
from importlib.metadata import PackageNotFoundError, version
from typing import TypeVar

import numpy as np

from connectome_runtime.imaging.device import CPU, Device
from connectome_runtime.imaging.measure import measure
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.diffuser import generate
from connectome_runtime.inference.gpu import cache
from connectome_runtime.inference.gpu.runner import GpuRunner, Mismatch
from connectome_runtime.inference.gpu.stream import Gpu
from connectome_runtime.inference.gtg import GraphTreeGen
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.runner import Runner
from connectome_runtime.scan import Scan

T = TypeVar("T")

# Differences in rounding send single streamlines elsewhere, so voxel stages cannot match exactly.
LIMITS = {"FA": 0.02, "labels": 0.03, "measured connectome": 0.1}
# For the final matrices. Rounding can tip an edge over the threshold below which it is dropped.
MATRIX_LIMIT, HALF_MATRIX_LIMIT = 0.005, 0.05

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Verdict:
    agrees: bool
    detail: str
    seconds: float = float("inf")  # warm, on the demo scan
    cpu_seconds: float = 0.0
    deviations: dict[str, float] = field(default_factory=dict)  # as in GpuRunner


class Demo:
    """The work that paths are compared on, with the CPU's results and warm times."""

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle

    @cached_property
    def scan(self) -> Scan:
        from connectome_runtime.simulation.demo import demo_scan

        return demo_scan()

    @cached_property
    def cpu_voxels(self) -> tuple[Measurement, float]:
        return self.voxels(CPU)

    @cached_property
    def cpu_networks(self) -> tuple[dict[str, np.ndarray], float]:
        return self.networks(CpuRunner())

    def voxels(self, device: Device) -> tuple[Measurement, float]:
        scan = self.scan
        return _warm(lambda: measure(scan, device=device))

    def networks(self, runner: Runner) -> tuple[dict[str, np.ndarray], float]:
        measurement, bundle = self.cpu_voxels[0], self.bundle

        def work() -> dict[str, np.ndarray]:
            matrices = {"connectome": generate(measurement, bundle, runner).weights}
            if "gtg" in bundle:
                # Subtrees are picked by rank, so a rounding error upstream could change them.
                graph = measurement.tracts.weights
                matrices["embedding"] = GraphTreeGen.load(bundle, runner).apply(graph).embeddings
            return matrices

        return _warm(work)


class Trials:
    """Verdicts on one GPU, remembered until it, its driver, a library or the bundle changes."""

    def __init__(self, gpu: Gpu, bundle: Bundle, again: bool = False) -> None:
        self._gpu, self._again = gpu, again
        self.demo = Demo(bundle)

    def networks(self, runner: GpuRunner) -> Verdict:
        def compare() -> Verdict:
            expected, cpu_seconds = self.demo.cpu_networks
            try:
                found, seconds = self.demo.networks(runner)
            except Mismatch as error:
                return Verdict(False, str(error))
            limit = HALF_MATRIX_LIMIT if runner.fp16 else MATRIX_LIMIT
            errors = {name: _relative_error(found[name], expected[name]) for name in expected}
            agrees, detail = _judge(errors, dict.fromkeys(errors, limit))
            return Verdict(agrees, detail, seconds, cpu_seconds, runner.deviations)

        verdict = self._remembered(compare, runner.version, runner.fp16, self.demo.bundle.sha256)
        runner.deviations.update(verdict.deviations)
        return verdict

    def voxels(self, device: Device) -> Verdict:
        def compare() -> Verdict:
            expected, cpu_seconds = self.demo.cpu_voxels
            found, seconds = self.demo.voxels(device)
            errors = _voxel_errors(found, expected, self.demo.scan.grid.shape)
            return Verdict(*_judge(errors, LIMITS), seconds, cpu_seconds)

        return self._remembered(
            compare, "voxel stages", installed("numba"), installed("numba-cuda")
        )

    def _remembered(self, compare: Callable[[], Verdict], what: str, *identity: object) -> Verdict:
        key = cache.key(self._gpu, installed("connectome-edge"), what, *identity)
        name = f"verdict.{key}.json"
        if not self._again and (stored := cache.read(name)):
            with suppress(ValueError, TypeError):
                return Verdict(**json.loads(stored))
        if not self._again:
            log.warning("Comparing %s on the GPU with the CPU, once for this machine", what)
        verdict = compare()
        cache.write(name, json.dumps(asdict(verdict)).encode())
        return verdict


def installed(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None


def _warm(work: Callable[[], T]) -> tuple[T, float]:
    work()
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _voxel_errors(
    found: Measurement, expected: Measurement, shape: tuple[int, ...]
) -> dict[str, float]:
    def whole(measurement: Measurement) -> np.ndarray:
        """FA and labels on the scan's grid, since the two brains' boxes may differ by a voxel."""
        maps = np.zeros((2, *shape))
        maps[:, *measurement.tissue.box] = measurement.tissue.fa, measurement.regions.labels
        return maps

    (fa, labels), (cpu_fa, cpu_labels) = whole(found), whole(expected)
    return {
        "FA": _relative_error(fa, cpu_fa),
        "labels": float((labels != cpu_labels).sum() / (cpu_labels > 0).sum()),
        "measured connectome": _relative_error(found.tracts.weights, expected.tracts.weights),
    }


def _relative_error(found: np.ndarray, expected: np.ndarray) -> float:
    return float(np.abs(found - expected).sum() / max(np.abs(expected).sum(), 1e-30))


def _judge(errors: dict[str, float], limits: dict[str, float]) -> tuple[bool, str]:
    agrees = all(error <= limits[name] for name, error in errors.items())
    listed = ", ".join(f"{name} {x:.1e} (limit {limits[name]:g})" for name, x in errors.items())
    return agrees, f"{'agrees with' if agrees else 'differs from'} the CPU: {listed}"
