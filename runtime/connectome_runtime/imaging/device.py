"""Kernels that are written once and run on the CPU or, through `cuda.py`, on a GPU.

A kernel takes `first, last` and arrays, and has this form:

    for row in rows(first, last):     # shared out among CPU threads, or CUDA blocks
        for lane in lanes(count):     # a plain loop, or the threads of one block

Arguments must not overlap, and rows must write to different places. Lanes of one row share a place
only through `add_to` and `raise_to`, and a lane may read back only what it wrote itself.
"""

import os
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, Protocol

import numpy as np

from connectome_runtime.imaging.compilation import compile_kernel, compile_routine, is_cached
from connectome_runtime.threads import thread_count

Array = Any  # a NumPy array or a CUDA device array

KERNELS: list[Any] = []

rows = lanes = range


def kernel(function: Callable[..., None]) -> Any:
    KERNELS.append(compile_kernel(function))
    return KERNELS[-1]


def routine(function: Callable[..., Any]) -> Any:
    """A function for kernels to call."""
    return compile_routine(function)


@routine
def add_to(array: Array, index: Any, value: Any) -> Any:
    """Add `value`, and return what was there before."""
    before = array[index]
    array[index] = before + value
    return before


@routine
def raise_to(array: Array, index: Any, value: float) -> None:
    array[index] = max(array[index], value)


def kernels_are_cached() -> bool:
    """Whether an earlier run left compiled kernels, so that this one starts quickly."""
    return any(map(is_cached, KERNELS))


class Device(Hashable, Protocol):
    name: str

    def put(self, array: np.ndarray) -> Array: ...
    def get(self, array: Array) -> np.ndarray: ...
    def empty(self, shape: tuple[int, ...], dtype: type = np.float32) -> Array: ...
    def launch(self, kernel: Any, count: int, *arguments: Any) -> None:
        """Run `kernel` over `count` rows."""


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One pool a process, since threads do not survive a fork."""
    return ThreadPoolExecutor(max(thread_count() - 1, 1), "kernel")


class CpuDevice:
    name = "cpu"

    def put(self, array: np.ndarray) -> Array:
        return np.require(array, requirements=["C", "W"])  # any other kind would compile anew

    def get(self, array: Array) -> np.ndarray:
        return array

    def empty(self, shape: tuple[int, ...], dtype: type = np.float32) -> Array:
        return np.empty(shape, dtype)

    def launch(self, kernel: Any, count: int, *arguments: Any) -> None:
        threads = min(thread_count(), count)
        share = max(-(-count // (4 * threads)), 1) if threads > 1 else max(count, 1)
        starts = iter(range(0, count, share))

        def work() -> None:
            for first in starts:
                kernel(first, min(first + share, count), *arguments)

        others = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
        work()
        for other in others:
            if not other.cancel():
                other.result()


CPU: Device = CpuDevice()
