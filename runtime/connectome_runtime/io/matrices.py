"""Connectivity matrices in the files that people have: NumPy, MATLAB, GraphML and text."""

import math
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.io import graphml, matrix_text
from connectome_runtime.io.atomic import atomic_file
from connectome_runtime.io.matrix_text import format_matrix

TEXT_SUFFIXES = (".tsv", ".csv", ".txt", ".edge")
SUFFIXES = (".npy", ".npz", ".mat", ".graphml", *TEXT_SUFFIXES)
MAX_NODES = 5000
MAX_BYTES = 4 * 10**9  # of an archive, unpacked
TOLERANCE = 1e-4  # of the largest weight: the asymmetry that is put down to rounding


@dataclass(frozen=True, eq=False)
class Matrices:
    weights: np.ndarray  # [n, N, N], symmetric, with a zero diagonal
    regions: Sequence[str] | None = None
    stacked: bool = True  # if not, the file held one matrix with no first axis

    def in_order(
        self, regions: Sequence[str] | None, name: object, strict: bool = True
    ) -> "Matrices":
        """Rearranged to `regions`, if both sides name the same regions."""
        order = self.order_of(regions, name, strict)
        if isinstance(order, slice):
            return self
        return replace(self, weights=self.weights[:, order][:, :, order], regions=regions)

    def order_of(
        self, regions: Sequence[str] | None, name: object, strict: bool = True
    ) -> list[int] | slice:
        """Where each of `regions` is here, or a whole slice if nothing needs to move.

        Names that differ are taken for other spellings, as long as those that agree are in the
        same places. If they are not, that is an error, or without `strict` another atlas.
        """
        if not (regions and self.regions) or len(regions) != len(self.regions):
            return slice(None)
        place = {region.casefold(): index for index, region in enumerate(self.regions)}
        order = [place.get(region.casefold(), -1) for region in regions]
        if len(place) < len(order) or all(at in (-1, index) for index, at in enumerate(order)):
            return slice(None)
        if -1 in order and strict:
            raise InputError(
                f"{name} has its regions in another order, and none called"
                f" {regions[order.index(-1)]!r}; correct the name, or use the same atlas"
            )
        return slice(None) if -1 in order else order


def read_matrices(path: Path | str, key: str | None = None, missing: bool = False) -> Matrices:
    """One matrix or a stack, checked as by `as_graphs`.

    `key` names an array of a .npz or .mat file, or an edge attribute of GraphML, where there are
    several. It may also follow the path: `matrices.npz:sc`.
    """
    path, named = split_key(Path(path))
    key = named or key
    if not path.is_file():
        raise InputError(f"{path} is not a file")
    suffix = path.suffix.lower()
    if suffix in TEXT_SUFFIXES:
        array, regions = matrix_text.read(path)
    elif suffix == ".graphml":
        array, regions = graphml.read(path, key, MAX_NODES)
    elif suffix in SUFFIXES:
        array, regions = _read_binary(path, key)
    else:
        raise InputError(f"{path}: matrices are read from {', '.join(SUFFIXES)} files")
    if regions and len(set(regions)) < len(regions):
        regions = None  # names that repeat, such as the hemispheres', cannot tell regions apart
    return Matrices(as_graphs(array, path, missing), regions, array.ndim == 3)


def split_key(path: Path) -> tuple[Path, str | None]:
    """The file and the array that `matrices.npz:sc` names."""
    name, _, key = path.name.rpartition(":")
    return (path.with_name(name), key) if name and not path.exists() else (path, None)


def read_all(paths: Sequence[Path | str], missing: bool = False) -> tuple[Matrices, list[str]]:
    """The matrices of several files or folders as one stack, and a name for each."""
    paths = [file for path in paths for file in _files_in(Path(path))]
    parts = [read_matrices(path, missing=missing) for path in paths]
    regions = next((part.regions for part in parts if part.regions), None)
    stacks, names = [], []
    for path, part in zip(paths, parts, strict=True):
        count, nodes, _ = part.weights.shape
        if nodes != (expected := parts[0].weights.shape[1]):
            raise InputError(f"{path} has {nodes} regions, but {paths[0]} has {expected}")
        stacks.append(part.in_order(regions, path).weights)
        names += [f"{path}[{index}]" for index in range(count)] if count > 1 else [str(path)]
    return Matrices(np.concatenate(stacks), regions) if stacks[1:] else parts[0], names


def as_graphs(array: np.ndarray, name: object = "the input", missing: bool = False) -> np.ndarray:
    """A matrix or a stack as [n, N, N] floats: symmetric, finite, and zero on the diagonal.

    A matrix with one empty triangle, as MRtrix writes it, is mirrored. With `missing`, NaN passes.
    `array` is never changed, and is copied only if it needs a repair.
    """
    array = np.asarray(array)
    if array.dtype.kind not in "biuf":
        raise InputError(f"{name} holds {array.dtype} values, not real numbers")
    if array.ndim == 3 and array.shape[0] == array.shape[1] != array.shape[2]:
        array = np.moveaxis(array, 2, 0)  # MATLAB's custom: people last
    if not _is_stack(array.shape) or array.shape[-1] != array.shape[-2]:
        raise InputError(
            f"{name} has shape {list(array.shape)}; expected a square matrix, or a stack [n, N, N]"
        )
    if array.shape[-1] > MAX_NODES:
        raise InputError(f"{name} has {array.shape[-1]} regions, over the limit of {MAX_NODES}")
    given = array.reshape(-1, *array.shape[-2:])
    if len(given) == given.shape[1] and _is_symmetric(given.T) and not _is_symmetric(given):
        given = given.T
    graphs = given if given.dtype in (np.float32, np.float64) else given.astype(float)
    for index, graph in enumerate(graphs):
        if not graph.diagonal().any() and (graph == graph.T).all() and np.isfinite(graph).all():
            continue
        graphs = graphs.copy() if graphs is given else graphs
        where = f"{name}, matrix {index + 1} of {len(graphs)}" if len(graphs) > 1 else name
        graphs[index] = _repaired(graph.copy(), where, missing)
    return graphs


def write_matrices(path: Path, weights: np.ndarray, regions: Sequence[str] | None = None) -> None:
    """Write one matrix or a stack, in the format that the suffix names."""
    suffix = path.suffix.lower()
    if suffix not in SUFFIXES:
        raise InputError(f"{path}: matrices are written to {', '.join(SUFFIXES)} files")
    matrix, *others = weights.reshape(-1, *weights.shape[-2:])
    if others and suffix in (*TEXT_SUFFIXES, ".graphml"):
        raise InputError(f"{path}: a {suffix} file holds one matrix; use .npy, .npz or .mat")
    with atomic_file(path) as file:
        if suffix == ".npy":
            np.save(file, weights)
        elif suffix == ".npz":
            names: dict[str, Any] = {"regions": regions} if regions else {}
            np.savez(file, matrices=weights, **names)
        elif suffix == ".mat":
            from scipy.io import savemat

            names = {"regions": np.array(regions, object)} if regions else {}
            savemat(file, {"matrices": weights.T if others else matrix, **names})
        elif suffix == ".graphml":
            file.write(graphml.format_graph(matrix, regions).encode())
        else:
            delimiter = "," if suffix == ".csv" else "\t"
            file.write(format_matrix(matrix, delimiter, regions).encode())


def _files_in(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    files = [f for f in path.iterdir() if f.suffix.lower() in SUFFIXES and f.name[0] != "."]
    if not files:
        raise InputError(f"{path} holds no matrix files ({', '.join(SUFFIXES)})")
    return sorted(files)


def _repaired(graph: np.ndarray, where: object, missing: bool) -> np.ndarray:
    np.fill_diagonal(graph, 0)
    below = np.tri(len(graph), k=-1, dtype=bool)
    for triangle in (below, below.T):
        is_blank = np.isnan(graph[triangle]).all() or not graph[triangle].any()
        if is_blank and np.nan_to_num(graph[triangle.T]).any():
            graph = np.where(triangle, graph.T, graph)
            break
    if (faulty := np.isinf(graph) if missing else ~np.isfinite(graph)).any():
        row, column = np.argwhere(faulty)[0]
        found = "infinite" if np.isinf(graph[row, column]) else "NaN or empty"
        raise InputError(
            f"{where}: row {row + 1}, column {column + 1} is {found}"
            f" ({faulty.sum()} such entries in all); every edge needs a weight, 0 for none"
        )
    gaps = np.nan_to_num(np.abs(graph - graph.T))
    if gaps.max() > TOLERANCE * np.nanmax(np.abs(graph)):
        row, column = np.unravel_index(gaps.argmax(), gaps.shape)
        raise InputError(
            f"{where} is not symmetric: row {row + 1}, column {column + 1} is"
            f" {graph[row, column]:g}, but row {column + 1}, column {row + 1} is"
            f" {graph[column, row]:g}; average it with its transpose if that is what you mean"
        )
    return (graph + graph.T) / 2


def _is_stack(shape: tuple[int, ...]) -> bool:
    """Whether this could be the shape of a matrix, or of a stack along its first or last axis."""
    square = len(shape) in (2, 3) and shape[1] in (shape[0], shape[-1] if shape[2:] else None)
    return square and shape[1] > 1 and 0 not in shape


def _is_symmetric(stack: np.ndarray) -> bool:
    return np.allclose(stack[0], stack[0].T, rtol=TOLERANCE, atol=0, equal_nan=True)


def _read_binary(path: Path, key: str | None) -> tuple[np.ndarray, tuple[str, ...] | None]:
    try:
        if path.suffix.lower() == ".mat":
            arrays = _read_mat(path)
        elif zipfile.is_zipfile(path):
            arrays = _read_npz(path)
        else:  # mapped first, so that a header cannot ask for more than the file holds
            return np.array(np.load(path, mmap_mode="r", allow_pickle=False)), None
    except (ValueError, TypeError, LookupError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is damaged, or holds no plain array of numbers") from error
    stacks = [name for name, array in arrays.items() if _is_stack(array.shape)]
    if key not in arrays and (key or len(stacks) != 1):
        problem = f"has no array {key!r}" if key else f"holds {len(stacks)} arrays of matrices"
        choices = ", ".join(stacks or arrays)
        raise InputError(f"{path} {problem}; write {path.name}:NAME, with one of: {choices}")
    array, names = arrays[key or stacks[0]], np.ravel(arrays.get("regions", ()))
    named = array.ndim > 1 and len(names) == array.shape[1] and isinstance(names[0], str)
    return array, tuple(str(name).strip() for name in names) if named else None


def _read_npz(path: Path) -> dict[str, np.ndarray]:
    arrays = {}
    with np.load(path, allow_pickle=False) as archive:
        if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_BYTES // 10**9} GB; split it up")
        for name in archive:
            with suppress(ValueError):  # pickled objects, such as ids, are passed over unread
                arrays[name] = np.asarray(archive[name])
    return arrays


def _read_mat(path: Path) -> dict[str, np.ndarray]:
    from scipy.io import matlab
    from scipy.sparse import issparse

    def arrays(struct: dict, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
        for name, value in struct.items():
            if isinstance(value, dict):
                yield from arrays(value, f"{prefix}{name}.")
            elif issparse(value) and max(value.shape) <= MAX_NODES:
                yield prefix + name, value.toarray()
            elif isinstance(value, np.ndarray):  # a cell array of matrices becomes a stack
                shapes = {np.shape(cell) for cell in value.flat} if value.dtype == object else ()
                yield prefix + name, np.stack(list(value.flat)) if len(shapes) == 1 else value

    try:
        if sum(8 * math.prod(shape) for _, shape, _ in matlab.whosmat(path)) > MAX_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_BYTES // 10**9} GB; split it up")
        return dict(arrays(matlab.loadmat(path, simplify_cells=True)))
    except NotImplementedError as error:
        raise InputError(f"{path} is in MATLAB's format 7.3; save it with -v7") from error
    except (matlab.MatReadError, OSError) as error:
        raise InputError(f"{path} cannot be read as a MATLAB file: {error}") from error
