"""A graph as a TensorRT engine."""

import numpy as np

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Graph
from connectome_runtime.inference.gpu.engines import TensorRT
from connectome_runtime.inference.gpu.session import GpuSession
from connectome_runtime.inference.gpu.stream import Gpu


class TensorRTSession(GpuSession):
    def __init__(self, library: TensorRT, gpu: Gpu, graph: Graph, batch: int) -> None:
        super().__init__(graph, batch)
        self._library = library
        self._runtime = library.api.Runtime(library.logger)  # must outlive its engine
        self._engine = library.load(self._runtime, graph, batch, gpu)
        self._context = library.require(
            self._engine.create_execution_context(), f"cannot start {graph.name}"
        )
        for index in range(self._engine.num_io_tensors):
            self._bind(self._engine.get_tensor_name(index))
        self.capturable = not library.is_rtx or self._context.is_stream_capturable(
            self.stream.handle
        )

    def enqueue(self) -> None:
        self._library.require(
            self._context.execute_async_v3(self.stream.handle), f"cannot run {self.graph.name}"
        )

    def _bind(self, name: str) -> None:
        shape = tuple(self._engine.get_tensor_shape(name))
        dtype = np.dtype(self._library.api.nptype(self._engine.get_tensor_dtype(name))).name
        buffer = self.buffers.get(name)
        if buffer is None or (shape, dtype) != (buffer.shape, buffer.dtype):
            raise DeviceError(
                f"the engine for {self.graph.name} has {name} as {dtype} {shape}, which the"
                " bundle's manifest does not; delete that engine"
            )
        self._library.require(
            self._context.set_tensor_address(name, buffer.address), f"cannot bind {name}"
        )
