"""From what is installed, and how it fared against the CPU, to a back end."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.backend import NETWORK_PATHS, Backend
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.gpu import paths
from connectome_runtime.inference.gpu.stream import Gpu, find_gpu
from connectome_runtime.inference.onnx_cpu import CpuRunner

if TYPE_CHECKING:
    from connectome_runtime.inference.gpu.trial import Trials, Verdict

VOXELS = "voxels"
TITLES = {**NETWORK_PATHS, VOXELS: "Voxel stages on CUDA"}


@dataclass(frozen=True, eq=False)
class Candidate:
    path: str  # a key of TITLES
    opened: Any = None  # its runner or imaging device
    verdict: "Verdict | None" = None
    problem: str | None = None  # why it cannot be used

    @property
    def drawback(self) -> str | None:
        """Why "auto" leaves it."""
        if (
            self.problem is None
            and self.verdict
            and self.verdict.seconds > self.verdict.cpu_seconds
        ):
            return "it was slower than the CPU on the demo scan"
        return self.problem


def named(device: str, bundle: Bundle, scans: bool, fp16: bool) -> Backend:
    """All of the work on the GPU, or an error."""
    try:
        with paths.as_device_error():
            gpu = find_gpu()
            if not scans:  # with no scan to try, the runner's own first answers are compared
                return Backend(
                    device, paths.open_networks(device, gpu, fp16, named=True), None, gpu.name, fp16
                )
        trials, opened = _trials(gpu, bundle), []
        for path in (device, VOXELS):
            candidate = try_path(path, gpu, trials, fp16, named=True)
            if candidate.problem:
                raise DeviceError(f"{TITLES[path]}: {candidate.problem}")
            opened.append(candidate.opened)
    except DeviceError as error:
        raise DeviceError(
            f"device {device} is not available: {error}; see connectome-run --doctor"
        ) from error
    return Backend(device, opened[0], opened[1], gpu.name, fp16)


def fastest(bundle: Bundle, fp16: bool) -> Backend:
    try:
        with paths.as_device_error():
            gpu = find_gpu()
    except DeviceError as error:
        return Backend("cpu", CpuRunner(), notes=(f"The GPU is not used: {error}",))
    return best_of(list(candidates(gpu, _trials(gpu, bundle), fp16)), gpu, fp16)


def candidates(gpu: Gpu, trials: "Trials", fp16: bool) -> Iterator[Candidate]:
    for path in (*paths.GPU_PATHS, VOXELS):
        yield try_path(path, gpu, trials, fp16, named=False)


def best_of(tried: list[Candidate], gpu: Gpu, fp16: bool) -> Backend:
    notes = tuple(f"{TITLES[c.path]}, not used: {c.drawback}" for c in tried if c.drawback)
    usable = {c.path: c for c in tried if not c.drawback}
    voxels = usable.pop(VOXELS).opened if VOXELS in usable else None
    if not usable:
        return Backend("cpu", CpuRunner(), voxels, gpu.name if voxels else None, notes=notes)
    best = min(usable.values(), key=lambda c: c.verdict.seconds if c.verdict else 0)
    return Backend(best.path, best.opened, voxels, gpu.name, fp16, notes)


def try_path(path: str, gpu: Gpu, trials: "Trials", fp16: bool, *, named: bool) -> Candidate:
    opened: Any
    try:
        with paths.as_device_error():
            if path == VOXELS:
                opened = paths.open_voxels()
                verdict = trials.voxels(opened)
            else:
                opened = paths.open_networks(path, gpu, fp16, named=named)
                verdict = trials.networks(opened)
                if verdict.agrees:  # a remembered verdict does not show that it still starts
                    opened.session(trials.demo.bundle["diffuser"].graphs["denoiser"])
    except DeviceError as error:
        return Candidate(path, problem=str(error))
    return Candidate(path, opened, verdict, None if verdict.agrees else verdict.detail)


def _trials(gpu: Gpu, bundle: Bundle) -> "Trials":
    from connectome_runtime.inference.gpu.trial import Trials  # brings in Numba

    return Trials(gpu, bundle)
