"""A GPU made of host memory and ONNX Runtime's CPU provider.

It checks the wiring, not NVIDIA's numbers. As on a real one, work waits on its stream until that
is synchronised, fresh memory holds junk, and a capture records work without running it.
"""

import ctypes
from collections import Counter
from types import SimpleNamespace

import numpy as np
import onnxruntime

from connectome_runtime.inference.devices import has_driver
from connectome_runtime.inference.gpu.session import onnx_content
from connectome_runtime.inference.onnx_cpu import session_options

RealSession = onnxruntime.InferenceSession


class Cudart:
    """Stands in for cuda.bindings.runtime, whose own functions parse every call first."""

    def __init__(self, real):
        self.real = real
        self.calls = Counter()
        self.memory, self.queues, self.capturing, self.graphs = {}, {}, {}, {}
        self.handles = iter(range(16, 1 << 30))
        self.name, self.count = b"Stand-in GPU", 1
        self.parse_calls = not has_driver()  # a real driver would act on our false handles

    def __getattr__(self, name):
        real, ours = getattr(self.real, name), getattr(type(self), f"_{name}", None)
        if ours is None:
            assert name == "cudaGetErrorString" or isinstance(real, type | int), name
            return real

        def function(*arguments):
            self.calls[name] += 1
            result = ours(self, *arguments)
            failed = isinstance(result, self.real.cudaError_t)
            results = (result, None) if failed else (self.real.cudaError_t.cudaSuccess, result)
            if self.parse_calls:
                assert failed or len(real(*arguments)) == 1 + (result is not None)
            return results

        return function

    def enqueue(self, stream, work):
        self.capturing.get(int(stream), self.queues[int(stream)]).append(work)

    def on_device(self, address, size):
        return any(a <= address and address + size <= a + x.size for a, x in self.memory.items())

    def _cudaGetLastError(self):
        pass

    def _cudaGetDeviceCount(self):
        return self.count or self.real.cudaError_t.cudaErrorNoDevice

    def _cudaGetDeviceProperties(self, device):
        properties = self.real.cudaDeviceProp()
        properties.name = self.name.ljust(256, b"\0")
        properties.major, properties.minor = 9, 0
        return properties

    def _cudaDriverGetVersion(self):
        return 13020

    def _cudaStreamCreateWithFlags(self, flags):
        handle = next(self.handles)
        self.queues[handle] = []
        return self.real.cudaStream_t(handle)

    def _cudaStreamDestroy(self, stream):
        del self.queues[int(stream)]

    def _cudaMalloc(self, size):
        assert not self.capturing
        block = np.full(size, 255, np.uint8)  # NaN, as floats
        self.memory[block.ctypes.data] = block
        return block.ctypes.data

    def _cudaFree(self, address):
        del self.memory[address]

    def _cudaMemcpyAsync(self, target, source, size, kind, stream):
        sides = ("Device" if self.on_device(a, size) else "Host" for a in (source, target))
        assert kind.name == "cudaMemcpy" + "To".join(sides)
        assert int(stream) not in self.capturing or "Host" not in kind.name
        self.calls[kind.name] += 1
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def _cudaStreamSynchronize(self, stream):
        assert int(stream) not in self.capturing
        queue = self.queues[int(stream)]
        while queue:
            queue.pop(0)()

    def _cudaStreamBeginCapture(self, stream, mode):
        self.capturing[int(stream)] = []

    def _cudaStreamEndCapture(self, stream):
        handle = next(self.handles)
        self.graphs[handle] = self.capturing.pop(int(stream))
        return self.real.cudaGraph_t(handle)

    def _cudaGraphInstantiate(self, graph, flags):
        handle = next(self.handles)
        self.graphs[handle] = self.graphs[int(graph)]
        return self.real.cudaGraphExec_t(handle)

    def _cudaGraphLaunch(self, executable, stream):
        self.queues[int(stream)] += self.graphs[int(executable)]

    def _cudaGraphDestroy(self, graph):
        del self.graphs[int(graph)]

    _cudaGraphExecDestroy = _cudaGraphDestroy


class Machine:
    """The stand-ins for one machine, and the faults that tests give it."""

    def __init__(self, real_cudart, real_tensorrt):
        self.cudart, self.tensorrt = Cudart(real_cudart), real_tensorrt
        self.built, self.enqueued, self.onnx_settings = [], 0, []
        self.gain = {"tensorrt": 1.0, "cuda": 1.0}  # on every output
        self.capture_fails = self.cuda_is_missing = self.lacks_an_operator = False

    def build(self, library, graph, batch, gpu):
        self.built.append((graph.name, batch))
        return b"plan" + bytes([batch]) + onnx_content(graph, library.fp16)

    def execute(self, session, addresses, stream, path):
        def view(port):
            dtype = np.dtype(port.type[7:-1].replace("float", "float32"))
            size = int(np.prod(port.shape)) * dtype.itemsize
            assert self.cudart.on_device(addresses[port.name], size)
            memory = (ctypes.c_char * size).from_address(addresses[port.name])
            return np.frombuffer(memory, dtype).reshape(port.shape)

        inputs = {port.name: view(port) for port in session.get_inputs()}
        outputs = [view(port) for port in session.get_outputs()]

        def work():
            for output, value in zip(outputs, session.run(None, inputs), strict=True):
                output[...] = value * self.gain[path]

        self.enqueued += 1
        self.cudart.enqueue(stream, work)

    def inference_session(self, content, options, providers, **keywords):
        if providers == ["CPUExecutionProvider"]:
            return RealSession(content, options, providers, **keywords)
        return CudaInferenceSession(self, content, options, providers, **keywords)


class Runtime:
    def __init__(self, machine, logger):
        assert isinstance(logger, machine.tensorrt.ILogger)
        self._machine = machine

    def deserialize_cuda_engine(self, serialized_engine):
        if serialized_engine.startswith(b"plan"):
            return ICudaEngine(self._machine, serialized_engine[5:], serialized_engine[4])
        return None


class ICudaEngine:
    def __init__(self, machine, content, batch):
        self._machine = machine
        options = session_options(batch)
        options.intra_op_num_threads = 1
        self._session = RealSession(content, options, ["CPUExecutionProvider"])
        ports = (*self._session.get_outputs(), *self._session.get_inputs())  # in no helpful order
        self._ports = {port.name: port for port in ports}

    @property
    def num_io_tensors(self):
        return len(self._ports)

    def get_tensor_name(self, index):
        return list(self._ports)[index]

    def get_tensor_shape(self, name):
        return self._machine.tensorrt.Dims(self._ports[name].shape)

    def get_tensor_dtype(self, name):
        api = self._machine.tensorrt
        return {"tensor(float)": api.float32, "tensor(int64)": api.int64}[self._ports[name].type]

    def create_execution_context(self):
        return IExecutionContext(self._machine, self._session)


class IExecutionContext:
    def __init__(self, machine, session):
        self._machine, self._session, self._addresses, self._warm = machine, session, {}, False

    def set_tensor_address(self, name, memory):
        self._addresses[name] = memory
        return True

    def is_stream_capturable(self, stream):
        return True

    def execute_async_v3(self, stream_handle):
        capturing = stream_handle in self._machine.cudart.capturing
        if capturing and (self._machine.capture_fails or not self._warm):
            return False
        self._warm = True
        self._machine.execute(self._session, self._addresses, stream_handle, "tensorrt")
        return True


class CudaInferenceSession:
    def __init__(self, machine, content, options, providers, **keywords):
        ((self._provider, settings),) = providers
        strict = options.get_session_config_entry("session.disable_cpu_ep_fallback") == "1"
        if strict and (machine.cuda_is_missing or machine.lacks_an_operator):
            raise RuntimeError("nodes are assigned to the default CPU EP\nand more")
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "0")
        machine.onnx_settings.append(settings)
        self._machine, self._stream = machine, int(settings["user_compute_stream"])
        self._session = RealSession(content, options, ["CPUExecutionProvider"], **keywords)

    def get_providers(self):
        return [self._provider, "CPUExecutionProvider"][self._machine.cuda_is_missing :]

    def io_binding(self):
        real, addresses = self._session.io_binding(), {}

        def binder(method):
            def bind(name, device_type, device_id, element_type, shape, buffer_ptr):
                assert device_type == "cuda"
                method(name, "cpu", device_id, element_type, shape, buffer_ptr)
                addresses[name] = buffer_ptr

            return bind

        return SimpleNamespace(
            bind_input=binder(real.bind_input),
            bind_output=binder(real.bind_output),
            real=real,
            addresses=addresses,
        )

    def run_with_iobinding(self, iobinding, run_options):
        if self._machine.gain["cuda"] != 1:
            return self._machine.execute(self._session, iobinding.addresses, self._stream, "cuda")
        return self._machine.cudart.enqueue(
            self._stream, lambda: self._session.run_with_iobinding(iobinding.real, run_options)
        )
