"""Building fixed-shape engines with TensorRT 10, TensorRT 11 or TensorRT-RTX, and keeping them."""

import logging
import os
from importlib import import_module
from pathlib import Path
from typing import Any

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Graph
from connectome_runtime.inference.gpu import cache
from connectome_runtime.inference.gpu.session import onnx_content
from connectome_runtime.inference.gpu.stream import Gpu

FULL, RTX = "tensorrt", "tensorrt_rtx"
NAMED_ENGINES = "CONNECTOME_ENGINES"  # the variable that names a folder of engines to trust
RECIPE = 1  # raise this when `build` or `to_half` changes, so that cached engines are built again

log = logging.getLogger(__name__)


class TensorRT:
    """One of the TensorRT libraries. They report failure by returning False or None."""

    def __init__(self, libraries: tuple[str, ...] = (FULL, RTX), fp16: bool = False) -> None:
        self.fp16 = fp16
        self.api = _import_first(libraries)
        self.version = f"{self.api.__name__} {self.api.__version__}"
        if self.api.__name__ == FULL and int(self.api.__version__.split(".")[0]) < 10:
            raise DeviceError(f"{self.version} is too old; install TensorRT 10 or later")
        self.logger = _logger(self.api)

    @property
    def is_rtx(self) -> bool:
        return self.api.__name__ == RTX

    def require(self, result: Any, failure: str) -> Any:
        """`result`, unless it means failure."""
        if result is None or result is False:
            cause = " ".join(_errors[0].split()) if _errors else "it gave no reason"
            _errors.clear()
            raise DeviceError(f"{self.version} {failure}: {cause}")
        return result

    def build(self, graph: Graph, batch: int, gpu: Gpu | None) -> bytes:
        """An engine for `gpu`. Only TensorRT-RTX can build without one, for all that it serves."""
        _errors.clear()
        api = self.api
        builder = api.Builder(self.logger)
        # Strong typing leaves precision to the ONNX file, as version 11 insists.
        network = builder.create_network(1 << int(api.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
        parser = api.OnnxParser(network, self.logger)
        content = onnx_content(graph, self.fp16)
        if not parser.parse(content):
            _errors[:] = [str(parser.get_error(i)) for i in range(parser.num_errors)]
            self.require(False, f"cannot read {graph.name}")
        for index in range(network.num_inputs):
            tensor = network.get_input(index)
            tensor.shape = graph.inputs[tensor.name].shape_at(batch)
        config = builder.create_builder_config()
        config.clear_flag(api.BuilderFlag.TF32)  # its 10-bit mantissas would not match the CPU
        if self.is_rtx:
            config.set_flag(api.BuilderFlag.REQUIRE_USER_ALLOCATION)  # for CUDA graph capture
            if gpu:
                config.num_compute_capabilities = 1
                config.set_compute_capability(api.ComputeCapability.CURRENT, 0)
        plan = builder.build_serialized_network(network, config)
        return bytes(self.require(plan, f"cannot build {graph.name}"))

    def file_name(self, graph: Graph, batch: int, gpu: Gpu | None) -> str:
        """Differs wherever an engine would."""
        target = gpu and (gpu.name, gpu.capability)
        fp16 = self.fp16 and graph.takes_fp16
        key = cache.key(graph.file.sha256, batch, fp16, self.version, target, RECIPE)
        return f"{graph.name}.batch{batch}.{key}.engine"

    def build_and_keep(self, graph: Graph, batch: int, gpu: Gpu | None) -> bytes:
        log.warning("Building a TensorRT engine for %s, once for this machine", graph.name)
        plan = self.build(graph, batch, gpu)
        cache.write(self.file_name(graph, batch, gpu), plan)
        return plan

    def load(self, runtime: Any, graph: Graph, batch: int, gpu: Gpu) -> Any:
        """An engine that the user named, or one built here, now if need be.

        An engine is native code, so one that merely lies in a bundle is never loaded.
        """
        for plan in (self._named(graph, batch, gpu), cache.read(self.file_name(graph, batch, gpu))):
            if plan and (engine := runtime.deserialize_cuda_engine(plan)) is not None:
                return engine
        engine = runtime.deserialize_cuda_engine(self.build_and_keep(graph, batch, gpu))
        return self.require(engine, f"cannot load its engine for {graph.name} on {gpu.name}")

    def _named(self, graph: Graph, batch: int, gpu: Gpu) -> bytes | None:
        if not (folder := os.environ.get(NAMED_ENGINES)):
            return None
        if not Path(folder).is_dir():
            raise DeviceError(f"{NAMED_ENGINES} is {folder}, which is not a folder")
        paths = (Path(folder, self.file_name(graph, batch, target)) for target in (gpu, None))
        return next((path.read_bytes() for path in paths if path.is_file()), None)


def _import_first(libraries: tuple[str, ...]) -> Any:
    cause = "it is not installed"
    for library in libraries:
        try:
            return import_module(library)
        except (ImportError, OSError) as error:
            if getattr(error, "name", None) != library:
                cause = str(error)
    raise DeviceError(f"TensorRT cannot be imported: {cause}; add the gpu extra")


# TensorRT keeps the first logger that it is given for the whole process.
_loggers: dict[Any, Any] = {}
_errors: list[str] = []


def _logger(api: Any) -> Any:
    class Collector(api.ILogger):
        def log(self, severity: Any, message: str) -> None:
            log.debug(message)
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                _errors.append(message)

    if api not in _loggers:
        _loggers[api] = Collector()
    return _loggers[api]
