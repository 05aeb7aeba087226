"""A CUDA stream with its memory and graphs: the only module that calls cuda-bindings."""

import weakref
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import numpy as np

from connectome_runtime.errors import DeviceError


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: str  # such as "9.0"
    driver: str  # the newest CUDA version that the driver serves


def cudart() -> Any:
    try:
        from cuda.bindings import runtime
    except ImportError as error:
        raise DeviceError("cuda-bindings is not installed; add the gpu extra") from error
    return runtime


def call(function: str, *arguments: Any) -> Any:
    """The result of a CUDA runtime function, which returns its status and does not raise it."""
    runtime = cudart()
    status, *results = getattr(runtime, function)(*arguments)
    if status != runtime.cudaError_t.cudaSuccess:
        runtime.cudaGetLastError()  # or the next library to ask would take it for its own
        raise DeviceError(f"{function} failed: {runtime.cudaGetErrorString(status)[1].decode()}")
    return results[0] if results else None


def find_gpu() -> Gpu:
    """The first visible GPU. Call this before TensorRT, which crashes if there is none."""
    if call("cudaGetDeviceCount") == 0:
        raise DeviceError("no GPU is visible")
    properties, driver = call("cudaGetDeviceProperties", 0), call("cudaDriverGetVersion")
    return Gpu(
        properties.name.decode(),
        f"{properties.major}.{properties.minor}",
        f"{driver // 1000}.{driver % 1000 // 10}",
    )


class Stream:
    """Work in order on the GPU. What it allocates or captures lives as long as it does."""

    def __init__(self) -> None:
        runtime = cudart()
        self._kinds = runtime.cudaMemcpyKind
        self._owned = ExitStack()
        # At exit the driver frees everything, and the libraries may already have shut down.
        weakref.finalize(self, self._owned.close).atexit = False
        self._stream = call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking)
        self._owned.callback(runtime.cudaStreamDestroy, self._stream)

    @property
    def handle(self) -> int:
        return int(self._stream)

    def allocate(self, size: int) -> int:
        address = call("cudaMalloc", size)
        self._owned.callback(cudart().cudaFree, address)
        return address

    def upload(self, address: int, array: np.ndarray) -> None:
        """`array` is contiguous, and must stay as it is until the next `wait`."""
        self._copy(address, array.ctypes.data, array.nbytes, self._kinds.cudaMemcpyHostToDevice)

    def download(self, array: np.ndarray, address: int) -> None:
        """`array` is contiguous, and is filled by the next `wait`."""
        self._copy(array.ctypes.data, address, array.nbytes, self._kinds.cudaMemcpyDeviceToHost)

    def copy(self, target: int, source: int, size: int) -> None:
        self._copy(target, source, size, self._kinds.cudaMemcpyDeviceToDevice)

    def wait(self) -> None:
        call("cudaStreamSynchronize", self._stream)

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record what `work` enqueues as one CUDA graph, without running it. Returns its launch."""
        runtime, stream = cudart(), self._stream
        mode = runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        call("cudaStreamBeginCapture", stream, mode)
        try:
            work()
        finally:
            graph = call("cudaStreamEndCapture", stream)
            self._owned.callback(runtime.cudaGraphDestroy, graph)
        executable = call("cudaGraphInstantiate", graph, 0)
        self._owned.callback(runtime.cudaGraphExecDestroy, executable)
        return lambda: call("cudaGraphLaunch", executable, stream)

    def _copy(self, target: int, source: int, size: int, kind: Any) -> None:
        call("cudaMemcpyAsync", target, source, size, kind, self._stream)
