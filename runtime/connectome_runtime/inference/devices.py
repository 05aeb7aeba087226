"""Choosing where the networks and the voxel stages run."""

import ctypes
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.runner import Runner

if TYPE_CHECKING:
    from connectome_runtime.imaging.device import Device

NETWORK_PATHS = {
    "tensorrt": "TensorRT",
    "cuda": "ONNX Runtime on CUDA",
    "cpu": "ONNX Runtime on the CPU",
}
NO_DRIVER = "no NVIDIA driver is installed"


@dataclass(frozen=True, eq=False)
class Backend:
    networks: str  # a key of NETWORK_PATHS
    runner: Runner
    gpu_voxels: "Device | None" = None
    gpu: str | None = None  # its name, if anything runs on it
    fp16: bool = False
    notes: tuple[str, ...] = ()  # why a path was passed over

    @property
    def voxels(self) -> "Device":
        from connectome_runtime.imaging.device import CPU  # Numba is slow to import

        return self.gpu_voxels or CPU

    @property
    def name(self) -> str:
        """What is really used: cpu, cuda or tensorrt, or networks+voxels if they are split."""
        voxels = "cuda" if self.gpu_voxels else "cpu"
        together = (self.networks == "cpu") == (voxels == "cpu")
        name = self.networks + ("-fp16" if self.fp16 else "")
        return name if together else f"{name}+{voxels}"

    @property
    def description(self) -> str:
        if self.gpu is None:
            return "cpu"
        networks = NETWORK_PATHS[self.networks] + (" with FP16" if self.fp16 else "")
        voxels = "GPU" if self.gpu_voxels else "CPU"
        return f"{self.gpu} (networks: {networks}; voxel stages: {voxels})"


def choose(device: str, bundle: Bundle, *, scans: bool = True, fp16: bool = False) -> Backend:
    """The named device, or a DeviceError. "auto" takes the fastest path that agrees with the CPU.

    Without `scans` only networks will run, on matrices. "auto" then stays on the CPU, which is
    done with them before a GPU has started.
    """
    if device != "auto" and device not in NETWORK_PATHS:
        raise DeviceError(f"unknown device {device!r}; choose auto, cpu, cuda or tensorrt")
    if device == "cpu" or (device == "auto" and not (scans and has_driver())):
        notes = ("FP16 is for GPUs, so the CPU computes in FP32",) if fp16 else ()
        return Backend("cpu", CpuRunner(), notes=notes)
    if not has_driver():
        raise DeviceError(f"device {device} is not available: {NO_DRIVER}; use --device cpu")
    from connectome_runtime.inference.gpu import selection

    if device == "auto":
        return selection.fastest(bundle, fp16)
    return selection.named(device, bundle, scans, fp16)


def has_driver() -> bool:
    """Takes microseconds where there is none, unlike importing any CUDA package."""
    try:
        ctypes.CDLL("nvcuda.dll" if os.name == "nt" else "libcuda.so.1")
    except OSError:
        return False
    return True
