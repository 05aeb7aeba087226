"""Choosing where the networks and the voxel stages run."""

from dataclasses import dataclass
from typing import Any

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.runner import Runner


@dataclass(frozen=True, eq=False)
class Backend:
    name: str  # "cpu", "cuda" or "tensorrt": what really runs the networks
    runner: Runner
    notes: tuple[str, ...] = ()

    @property
    def voxels(self) -> Any:
        from connectome_runtime.imaging.device import CPU

        return CPU

    @property
    def description(self) -> str:
        return self.name


def choose(device: str, bundle: Bundle, *, scans: bool = True) -> Backend:
    if device not in ("auto", "cpu"):
        raise DeviceError(f"device {device} is not available: no NVIDIA driver is installed")
    return Backend("cpu", CpuRunner())
