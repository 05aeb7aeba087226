"""What both GPU back ends share: fixed buffers, and a loop that never leaves the device."""

import logging
from abc import abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Graph
from connectome_runtime.inference.gpu.stream import Stream
from connectome_runtime.inference.runner import NEXT, Arrays, Session

log = logging.getLogger(__name__)


def onnx_content(graph: Graph, fp16: bool) -> bytes:
    if not (fp16 and graph.takes_fp16):
        return graph.file.read()
    from connectome_runtime.inference.gpu.half import to_half  # only this needs the onnx package

    return to_half(graph.file.read())


@dataclass(frozen=True)
class Buffer:
    address: int
    size: int  # bytes
    shape: tuple[int, ...]
    dtype: str


@dataclass(eq=False)
class _Loop:
    """The device's side of loops with given state and step count."""

    stacks: dict[str, int]  # the address of each per-step input's values, for all steps
    launch: Callable[[], None] | None = None  # of its CUDA graph


class GpuSession(Session):
    """Every port has one buffer for good, so subclasses bind addresses once."""

    def __init__(self, graph: Graph, batch: int) -> None:
        self.graph = graph
        self.stream = Stream()
        self.buffers: dict[str, Buffer] = {}
        for name, port in {**graph.inputs, **graph.outputs}.items():
            shape = port.shape_at(batch)
            size = prod(shape) * np.dtype(port.dtype).itemsize
            self.buffers[name] = Buffer(self.stream.allocate(size), size, shape, port.dtype)
        self._loops: dict[tuple[object, ...], _Loop] = {}
        self.capturable = False  # whether `enqueue` may be recorded in a CUDA graph

    def __del__(self) -> None:
        """Newest first, so that what a library made goes before the stream and memory it uses."""
        while vars(self):
            vars(self).popitem()

    @abstractmethod
    def enqueue(self) -> None:
        """Put one run, from the input buffers to the output buffers, on the stream."""

    def run(self, inputs: Arrays) -> Arrays:
        self._upload(inputs)
        self.enqueue()
        return self._download({name: name for name in self.graph.outputs})

    def loop(self, state: Arrays, constants: Arrays, per_step: Arrays) -> Arrays:
        steps = len(next(iter(per_step.values())))
        key = (steps, tuple(state), tuple(per_step))
        if key not in self._loops:
            self._loops[key] = _Loop(
                {n: self.stream.allocate(x.nbytes) for n, x in per_step.items()}
            )
        loop = self._loops[key]

        def enqueue_steps() -> None:
            for step in range(steps):
                for name, stack in loop.stacks.items():
                    self._fill(name, stack + step * self.buffers[name].size)
                self.enqueue()
                for name in state:
                    self._fill(name, self.buffers[NEXT + name].address)

        self._upload(state | constants)
        for name, stack in loop.stacks.items():
            self.stream.upload(stack, per_step[name])
        (loop.launch or enqueue_steps)()
        result = self._download({name: NEXT + name for name in state})
        # The first loop is the warm-up that capture needs: libraries set themselves up lazily.
        if loop.launch is None and self.capturable:
            try:
                loop.launch = self.stream.capture(enqueue_steps)
            except DeviceError as error:
                self.capturable = False
                log.warning("%s runs step by step, with no CUDA graph: %s", self.graph.name, error)
        return result

    def _fill(self, name: str, source: int) -> None:
        self.stream.copy(self.buffers[name].address, source, self.buffers[name].size)

    def _upload(self, arrays: Arrays) -> None:
        for name, array in arrays.items():
            self.stream.upload(self.buffers[name].address, array)

    def _download(self, ports: Mapping[str, str]) -> Arrays:
        arrays = {}
        for name, port in ports.items():
            buffer = self.buffers[port]
            arrays[name] = np.empty(buffer.shape, buffer.dtype)
            self.stream.download(arrays[name], buffer.address)
        self.stream.wait()
        return arrays
