"""A graph in ONNX Runtime's CUDA provider, bound to our own buffers and stream."""

import io
import logging
from contextlib import redirect_stdout
from functools import cache
from typing import Any

import numpy as np

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Graph
from connectome_runtime.inference.gpu.session import GpuSession, onnx_content
from connectome_runtime.inference.onnx_cpu import first_line, onnxruntime, session_options

PROVIDER = "CUDAExecutionProvider"

log = logging.getLogger(__name__)


def require_provider() -> None:
    if PROVIDER not in onnxruntime().get_available_providers():
        raise DeviceError(
            "this ONNX Runtime is built for the CPU alone; uninstall onnxruntime and"
            " onnxruntime-gpu, then add the gpu extra"
        )


@cache
def _preload() -> None:
    """Find CUDA and cuDNN in NVIDIA's pip packages. Without them the system's are used."""
    with redirect_stdout(io.StringIO()) as complaints:
        onnxruntime().preload_dlls()
    log.debug(complaints.getvalue())


class OnnxCudaSession(GpuSession):
    def __init__(self, graph: Graph, batch: int, fp16: bool) -> None:
        super().__init__(graph, batch)
        _preload()
        content = onnx_content(graph, fp16)
        try:
            self._session = self._open(content, batch, gpu_only=True)
        except DeviceError:
            self._session = self._open(content, batch, gpu_only=False)
            log.warning("ONNX Runtime has put some operators of %s on the CPU", graph.name)
        self._binding = self._session.io_binding()
        for name, buffer in self.buffers.items():
            bind = self._binding.bind_input if name in graph.inputs else self._binding.bind_output
            bind(name, "cuda", 0, np.dtype(buffer.dtype).type, buffer.shape, buffer.address)
        self._options = onnxruntime().RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def enqueue(self) -> None:
        try:
            self._session.run_with_iobinding(self._binding, self._options)
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise DeviceError(
                f"ONNX Runtime cannot run {self.graph.name} on CUDA: {first_line(error)}"
            ) from error

    def _open(self, content: bytes, batch: int, gpu_only: bool) -> Any:
        options = session_options(batch)
        options.intra_op_num_threads = 1
        options.add_session_config_entry("session.disable_cpu_ep_fallback", str(int(gpu_only)))
        settings = {
            "user_compute_stream": str(self.stream.handle),
            "enable_cuda_graph": str(int(gpu_only)),  # of one run: ONNX Runtime captures it itself
            "use_tf32": "0",  # its 10-bit mantissas would not match the CPU
            "cudnn_conv_algo_search": "HEURISTIC",  # the default times them all at every start
        }
        try:
            session = onnxruntime().InferenceSession(
                content, options, providers=[(PROVIDER, settings)], enable_fallback=0
            )
        except Exception as error:
            raise DeviceError(
                f"ONNX Runtime cannot load {self.graph.name} on CUDA: {first_line(error)}"
            ) from error
        if PROVIDER not in session.get_providers():  # it falls back without raising
            raise DeviceError(
                "ONNX Runtime could not start CUDA and fell back to the CPU; its CUDA or cuDNN"
                " libraries are missing or too new for the driver"
            )
        return session
