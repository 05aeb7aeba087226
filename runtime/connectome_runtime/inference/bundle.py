"""A bundle: a folder of ONNX graphs and arrays, and the manifest that lists their hashes."""

import hashlib
import io
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np

from connectome_runtime.errors import InputError

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
SHIPPED = Path(__file__).parents[1] / "assets" / "bundle"
BATCH = "batch"  # the name of the one axis that is not fixed


@dataclass(frozen=True)
class Stored:
    """A file of a bundle."""

    path: Path
    sha256: str

    def verify(self) -> None:
        with self.path.open("rb") as file:
            self._expect(hashlib.file_digest(file, "sha256").hexdigest())

    def read(self) -> bytes:
        """The content, checked again because it may be read long after the bundle was loaded."""
        content = self.path.read_bytes()
        self._expect(hashlib.sha256(content).hexdigest())
        return content

    def _expect(self, digest: str) -> None:
        if digest != self.sha256:
            raise InputError(
                f"{self.path}: its hash does not match the bundle's manifest, so it is damaged or"
                " was changed; copy or export the bundle again"
            )


@dataclass(frozen=True)
class Port:
    """An input or output of a graph."""

    shape: tuple[int, ...]  # without the batch axis
    dtype: str
    batched: bool

    def shape_at(self, batch: int) -> tuple[int, ...]:
        return (batch, *self.shape) if self.batched else self.shape


@dataclass(frozen=True, eq=False)
class Graph:
    name: str  # such as "diffuser.denoiser"
    file: Stored
    inputs: Mapping[str, Port]
    outputs: Mapping[str, Port]
    loop_file: Stored | None = None  # if the graph is one step, all steps in one graph for the CPU

    @property
    def takes_fp16(self) -> bool:
        """GTG and the matrix classifier are too small to gain, and divide by small differences."""
        return self.name.startswith("diffuser.")


@dataclass(frozen=True, eq=False)
class Model:
    nodes: int
    metadata: Mapping[str, Any]
    graphs: Mapping[str, Graph]
    array_files: Mapping[str, Stored]

    def array(self, name: str) -> np.ndarray:
        """A named array, read from disk at each call."""
        return np.load(io.BytesIO(self.array_files[name].read()), allow_pickle=False)

    def files(self) -> Iterator[Stored]:
        yield from (graph.file for graph in self.graphs.values())
        yield from (graph.loop_file for graph in self.graphs.values() if graph.loop_file)
        yield from self.array_files.values()


@dataclass(frozen=True, eq=False)
class Bundle:
    """Models by kind: `bundle["gtg"]`, `"classifier" in bundle`."""

    folder: Path
    sha256: str  # of the manifest, and so of everything
    models: Mapping[str, Model]

    @classmethod
    def load(cls, path: str | PathLike[str] | None = None) -> Self:
        """Open a bundle, by default the shipped one, and check every file against its hash."""
        folder = SHIPPED if path is None else Path(path).absolute()
        if not (folder / MANIFEST).is_file():
            raise InputError(
                f"{path or folder}: not a bundle, which is a folder with a {MANIFEST};"
                " connectome-export makes one from checkpoints"
            )
        content = (folder / MANIFEST).read_bytes()
        try:
            models = _parse(json.loads(content), folder)
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
            raise InputError(
                f"{folder / MANIFEST}: damaged, or not a bundle's manifest ({error!r});"
                " copy or export the bundle again"
            ) from error
        for model in models.values():
            for file in model.files():
                file.verify()
        return cls(folder, hashlib.sha256(content).hexdigest(), models)

    def __contains__(self, kind: str) -> bool:
        return kind in self.models

    def __getitem__(self, kind: str) -> Model:
        if kind not in self.models:
            raise InputError(
                f"{self.folder}: this bundle has no {kind} model, only {' and '.join(self.models)};"
                f" export it with a {kind} checkpoint, or use another bundle"
            )
        return self.models[kind]

    def graphs(self) -> list[Graph]:
        return [graph for model in self.models.values() for graph in model.graphs.values()]


def _parse(manifest: dict[str, Any], folder: Path) -> dict[str, Model]:
    if manifest["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"{folder}: bundle format {manifest['format_version']} is newer than this release"
            f" reads ({FORMAT_VERSION}); upgrade connectome-edge"
        )

    def stored(name: str) -> Stored:
        if Path(name).name != name or not (folder / name).is_file():
            raise InputError(
                f"{folder}: the manifest lists {name!r}, which is not a file in this folder;"
                " copy or export the bundle again"
            )
        return Stored(folder / name, manifest["sha256"][name])

    def graph(name: str, entry: dict[str, Any]) -> Graph:
        inputs, outputs = _ports(entry["inputs"]), _ports(entry["outputs"])
        loop_file = stored(entry["loop_file"]) if "loop_file" in entry else None
        return Graph(name, stored(entry["file"]), inputs, outputs, loop_file)

    return {
        kind: Model(
            int(model["nodes"]),
            model["metadata"],
            {name: graph(f"{kind}.{name}", entry) for name, entry in model["graphs"].items()},
            {name: stored(file) for name, file in model["arrays"].items()},
        )
        for kind, model in manifest["models"].items()
    }


def _ports(entries: dict[str, Any]) -> dict[str, Port]:
    ports = {}
    for name, entry in entries.items():
        batched = entry["shape"][:1] == [BATCH]
        shape = tuple(map(int, entry["shape"][batched:]))
        ports[name] = Port(shape, np.dtype(entry["dtype"]).name, batched)
    return ports
