import os
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from connectome_runtime.imaging import measure  # noqa: F401 (defines every kernel)
from connectome_runtime.imaging.device import CPU, KERNELS, CpuDevice
from tests.imaging import tiny_stages

pytest.importorskip("numba_cuda")
IMAGING = [k for k in KERNELS if k.py_func.__module__.startswith("connectome_runtime.imaging")]


@pytest.fixture(scope="module")
def launches():
    """The arguments with which the tiny stages launch each kernel."""
    seen = {}

    class Recorder(CpuDevice):
        def launch(self, kernel, count, *arguments):
            seen[kernel] = (0, count, *arguments)
            super().launch(kernel, count, *arguments)

    tiny_stages.run(Recorder())
    return seen


@pytest.mark.parametrize("kernel", IMAGING, ids=lambda kernel: kernel.__name__)
def test_compiles_to_ptx(kernel, launches, monkeypatch):
    from numba import cuda
    from numba.cuda.typing.typeof import typeof

    from connectome_runtime.imaging.cuda import for_cuda

    orin = SimpleNamespace(compute_capability=(8, 7))  # device functions ask which GPU they are for
    monkeypatch.setattr("numba.cuda.dispatcher.get_current_device", lambda: orin)
    signature = tuple(map(typeof, launches[kernel]))
    ptx, _ = cuda.compile_ptx(for_cuda(kernel), signature, cc=orin.compute_capability)
    assert ".entry" in ptx
    assert "%ctaid.x" in ptx
    assert "%tid.x" in ptx


def test_the_simulator_agrees_with_the_cpu(launches, tmp_path):
    assert set(IMAGING) <= set(launches)
    subprocess.run(
        [sys.executable, "-m", tiny_stages.__name__, tmp_path / "cuda.npz"],
        env={**os.environ, "NUMBA_ENABLE_CUDASIM": "1"},
        cwd=Path(__file__).parents[2],
        check=True,
    )
    simulated = np.load(tmp_path / "cuda.npz")
    for name, expected in tiny_stages.run(CPU).items():
        assert np.ptp(expected.astype(float)) > 0, name
        np.testing.assert_allclose(simulated[name], expected, rtol=1e-3, atol=2e-3, err_msg=name)
