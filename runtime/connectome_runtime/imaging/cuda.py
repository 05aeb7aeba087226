"""The kernels of `device.py`, compiled from the same source for an NVIDIA GPU."""

import warnings
from functools import cache
from types import FunctionType
from typing import Any

import numba.cuda
import numpy as np
from numba.extending import is_jitted

from connectome_runtime.errors import DeviceError
from connectome_runtime.imaging.device import Array

BLOCK_THREADS = 128
cuda: Any = numba.cuda  # its annotations describe the compiler's stubs, not their use in a kernel


def _rows(first: int, last: int) -> range:
    return range(first + cuda.blockIdx.x, last, cuda.gridDim.x)


def _lanes(count: int) -> range:
    return range(cuda.threadIdx.x, count, cuda.blockDim.x)


def _add_to(array: Array, index: Any, value: Any) -> Any:
    return cuda.atomic.add(array, index, value)


def _raise_to(array: Array, index: Any, value: Any) -> None:
    cuda.atomic.max(array, index, value)


_PRIMITIVES: dict[str, Any] = {
    "rows": _rows, "lanes": _lanes, "add_to": _add_to, "raise_to": _raise_to,
}  # fmt: skip


def for_cuda(compiled: Any) -> FunctionType:
    """A kernel's or routine's source function, with all that it calls in its CUDA form."""
    source = compiled.py_func
    names = {**source.__globals__, "cuda": cuda}
    for name in source.__code__.co_names:
        if name in _PRIMITIVES:
            names[name] = cuda.jit(device=True)(FunctionType(_PRIMITIVES[name].__code__, names))
        elif name in names and is_jitted(names[name]):
            names[name] = _routine(names[name])
    twin = FunctionType(source.__code__, names)
    twin.__qualname__ = f"{source.__qualname__}_cuda"  # names its own files in the cache
    return twin


@cache
def _routine(compiled: Any) -> Any:
    return cuda.jit(device=True)(for_cuda(compiled))


@cache
def _kernel(compiled: Any) -> Any:
    return cuda.jit(cache=True)(for_cuda(compiled))


class CudaDevice:
    name = "cuda"

    def __init__(self) -> None:
        if not cuda.is_available():
            raise DeviceError("Numba finds no CUDA device; see connectome-run --doctor")

    def put(self, array: np.ndarray) -> Array:
        return cuda.to_device(np.require(array, requirements=["C", "W"]))

    def get(self, array: Array) -> np.ndarray:
        return array.copy_to_host()

    def empty(self, shape: tuple[int, ...], dtype: type = np.float32) -> Array:
        return cuda.device_array(tuple(shape), dtype)

    def launch(self, kernel: Any, count: int, *arguments: Any) -> None:
        if count:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*Grid size")  # coarse levels are small
                _kernel(kernel)[count, BLOCK_THREADS](0, count, *arguments)
