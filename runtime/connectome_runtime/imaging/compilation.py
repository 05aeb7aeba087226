"""How kernels are compiled and cached for the CPU. All use of Numba's internals is here."""

import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache
from numba.core.compiler import Compiler

from connectome_runtime.errors import DeviceError

_OPTIONS: dict[str, Any] = {
    "fastmath": {"contract", "reassoc", "arcp", "nsz", "afn"},  # NaN must still compare false
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,  # kernels allocate nothing, so they need no reference counts
}
# Numba notices a change only in a kernel's own file, but kernels call routines in others.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_VERSION = hashlib.sha256(_SOURCES + numba.__version__.encode()).hexdigest()[:8]


class _Unaliased(Compiler):
    """Promises LLVM that arguments do not overlap, without which it vectorises no interpolation."""

    def define_pipelines(self) -> Any:
        self.state.flags.noalias = True
        return super().define_pipelines()


class _QuickCache(FunctionCache):
    """Loads machine code without first setting up the compiler, which takes half a second."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


def compile_kernel(function: Callable[..., None]) -> Any:
    function.__qualname__ += f"_{_VERSION}"  # names its files in the cache
    compiled = numba.njit(nogil=True, pipeline_class=_Unaliased, **_OPTIONS)(function)
    try:
        compiled._cache = _QuickCache(function)
    except RuntimeError as error:
        raise DeviceError(
            "neither the installation nor the home folder can hold the compiled kernels;"
            " set NUMBA_CACHE_DIR to a writable folder"
        ) from error
    return compiled


def compile_routine(function: Callable[..., Any]) -> Any:
    options: dict[str, Any] = {**_OPTIONS, "forceinline": True, "no_cpython_wrapper": True}
    return numba.njit(**options)(function)


def is_cached(compiled: Any) -> bool:
    return any(Path(compiled.stats.cache_path).glob(f"*.{compiled.__qualname__}-*.nbi"))
