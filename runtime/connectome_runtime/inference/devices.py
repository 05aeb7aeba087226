"""Choosing where the networks and the voxel stages run."""

import ctypes
import os

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.backend import NETWORK_PATHS, Backend
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.onnx_cpu import CpuRunner

NO_DRIVER = "no NVIDIA driver is installed"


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
