"""Opening each way to use a GPU. Whatever is missing raises a DeviceError."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING

from connectome_runtime.errors import ConnectomeError, DeviceError
from connectome_runtime.inference.gpu.engines import FULL, RTX, TensorRT
from connectome_runtime.inference.gpu.onnx_session import OnnxCudaSession, require_provider
from connectome_runtime.inference.gpu.runner import GpuRunner
from connectome_runtime.inference.gpu.stream import Gpu
from connectome_runtime.inference.gpu.tensorrt_session import TensorRTSession
from connectome_runtime.inference.onnx_cpu import first_line, onnxruntime

if TYPE_CHECKING:
    from connectome_runtime.imaging.device import Device

GPU_PATHS = ("tensorrt", "cuda")


def open_networks(path: str, gpu: Gpu, fp16: bool, *, named: bool) -> GpuRunner:
    """TensorRT-RTX's licence excludes medical use, so only a user who `named` it gets it."""
    if path == "tensorrt":
        return tensorrt_runner(TensorRT((FULL, RTX) if named else (FULL,), fp16), gpu)
    require_provider()
    version = f"onnxruntime {onnxruntime().__version__}"
    return GpuRunner(partial(OnnxCudaSession, fp16=fp16), version, fp16)


def tensorrt_runner(library: TensorRT, gpu: Gpu) -> GpuRunner:
    return GpuRunner(partial(TensorRTSession, library, gpu), library.version, library.fp16)


def open_voxels() -> "Device":
    from connectome_runtime.imaging.cuda import CudaDevice

    return CudaDevice()


@contextmanager
def as_device_error() -> Iterator[None]:
    """GPU libraries that are badly installed raise anything, from ImportError to TypeError."""
    try:
        yield
    except ConnectomeError:
        raise
    except Exception as error:
        raise DeviceError(f"{type(error).__name__}: {first_line(error)}") from error
