"""ONNX Runtime on the CPU: the reference for every other back end."""

from math import prod
from types import ModuleType
from typing import Any

from connectome_runtime.errors import DeviceError, InputError
from connectome_runtime.inference.bundle import BATCH, Graph, Stored
from connectome_runtime.inference.runner import NEXT, WHOLE, Arrays, Runner, Session
from connectome_runtime.threads import thread_count

SMALL_PORT, SMALL_FILE = 1 << 15, 4 << 20  # numbers, bytes


def onnxruntime() -> ModuleType:
    try:
        import onnxruntime as module
    except ImportError as error:
        raise DeviceError(
            f"ONNX Runtime cannot be imported ({error}); install connectome-edge with its cpu or"
            " its gpu extra"
        ) from error
    return module


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def session_options(batch: int | None) -> Any:
    """For one batch size, which folds away all arithmetic on shapes, or for any."""
    options = onnxruntime().SessionOptions()
    options.log_severity_level = 3
    if batch:
        options.add_free_dimension_override_by_name(BATCH, batch)
    return options


class CpuSession(Session):
    def __init__(self, graph: Graph, batch: int, threads: int) -> None:
        self._graph, self._options = graph, session_options(1 if batch == 1 else None)
        self._options.intra_op_num_threads = threads
        # Idle workers would otherwise spin on, taking cores from the voxel stages.
        self._options.add_session_config_entry("session.force_spinning_stop", "1")
        self._opened: dict[Stored, Any] = {}
        self._open(graph.loop_file or graph.file)

    def run(self, inputs: Arrays) -> Arrays:
        outputs = list(self._graph.outputs)
        return dict(zip(outputs, self._open(self._graph.file).run(outputs, inputs), strict=True))

    def loop(self, state: Arrays, constants: Arrays, per_step: Arrays) -> Arrays:
        outputs = [NEXT + name for name in state]
        if self._graph.loop_file:
            inputs = constants | {WHOLE + name: x for name, x in (state | per_step).items()}
            ends = self._open(self._graph.loop_file).run([WHOLE + name for name in outputs], inputs)
            return dict(zip(state, ends, strict=True))
        # On the CPU, I/O binding costs more than it saves.
        inputs, run = state | constants, self._open(self._graph.file).run
        for values in zip(*per_step.values(), strict=True):
            inputs.update(zip(per_step, values, strict=True))
            inputs.update(zip(state, run(outputs, inputs), strict=True))
        return {name: inputs[name] for name in state}

    def _open(self, file: Stored) -> Any:
        if file not in self._opened:
            file.verify()  # given bytes, ONNX Runtime would keep them for good
            try:
                self._opened[file] = onnxruntime().InferenceSession(
                    file.path, self._options, providers=["CPUExecutionProvider"], enable_fallback=0
                )
            except Exception as error:  # ONNX Runtime's errors share no narrower base
                raise InputError(
                    f"{file.path}: ONNX Runtime cannot load it ({first_line(error)});"
                    " upgrade onnxruntime or export the bundle again"
                ) from error
        return self._opened[file]


class CpuRunner(Runner):
    def __init__(self, threads: int | None = None) -> None:
        super().__init__()
        self._threads = threads or thread_count()

    def _open(self, graph: Graph, batch: int) -> Session:
        return CpuSession(graph, batch, 1 if batch == 1 and _is_small(graph) else self._threads)


def _is_small(graph: Graph) -> bool:
    """Whether its operators take microseconds, which is less than waking a second thread."""
    ports = (*graph.inputs.values(), *graph.outputs.values())
    values = max(prod(port.shape) for port in ports)
    return values <= SMALL_PORT and graph.file.path.stat().st_size <= SMALL_FILE
