"""Writing a bundle's files and its manifest."""

import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.inference.bundle import BATCH, FORMAT_VERSION, MANIFEST, Bundle


class BundleWriter:
    """Fills an empty folder."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._models: dict[str, dict[str, Any]] = {}
        self._hashes: dict[str, str] = {}

    def add_model(
        self, kind: str, nodes: int, metadata: Mapping[str, Any], arrays: Mapping[str, np.ndarray]
    ) -> None:
        files = {name: self._store(f"{kind}.{name}.npy", _npy(x)) for name, x in arrays.items()}
        self._models[kind] = {"nodes": nodes, "metadata": metadata, "graphs": {}, "arrays": files}

    def add_graph(
        self, kind: str, name: str, model: onnx.ModelProto, loop: onnx.ModelProto | None = None
    ) -> None:
        label = f"{kind}.{name}"
        self._models[kind]["graphs"][name] = {
            "file": self._store(f"{label}.onnx", model.SerializeToString()),
            "inputs": _ports(label, model.graph.input, batched=False),
            "outputs": _ports(label, model.graph.output, batched=True),
        }
        if loop:
            file = self._store(f"{label}.loop.onnx", loop.SerializeToString())
            self._models[kind]["graphs"][name]["loop_file"] = file

    def finish(self) -> Bundle:
        manifest = {
            "format_version": FORMAT_VERSION,
            "models": self._models,
            "sha256": self._hashes,
        }
        (self._folder / MANIFEST).write_bytes(json.dumps(manifest, indent=1).encode() + b"\n")
        return Bundle.load(self._folder)

    def _store(self, name: str, content: bytes) -> str:
        (self._folder / name).write_bytes(content)
        self._hashes[name] = hashlib.sha256(content).hexdigest()
        return name


def _npy(array: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return buffer.getvalue()


def _ports(label: str, values: Iterable[onnx.ValueInfoProto], batched: bool) -> dict[str, Any]:
    ports = {}
    for value in values:
        tensor = value.type.tensor_type
        shape = [axis.dim_param or axis.dim_value for axis in tensor.shape.dim]
        has_batch = shape[:1] == [BATCH]
        if (batched and not has_batch) or not all(isinstance(n, int) for n in shape[has_batch:]):
            raise ConnectomeError(
                f"{label}: {value.name} has shape {shape}, where a free batch axis and then fixed"
                " sizes were expected"
            )
        dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type)
        ports[value.name] = {"shape": shape, "dtype": dtype.name}
    return ports
