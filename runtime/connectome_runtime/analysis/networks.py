"""The networks of a study, from folders of results or from any matrix files."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

import numpy as np

from connectome_runtime.analysis.edges import to_edges
from connectome_runtime.errors import InputError
from connectome_runtime.io.matrices import SUFFIXES, Matrices, read_matrices
from connectome_runtime.io.matrix_text import read_region_names
from connectome_runtime.io.results import RECORD, Record, read_record
from connectome_runtime.io.tables import read_rows

MAX_VALUES = 100_000_000  # scans times edges
GENERATED = {"connectome": "generated", "reconstructed": "reconstructed"}
MEASURED = {"measured": "measured", "mean_fa": "mean FA", "mean_length": "mean length"}
_AAL90 = Path(__file__).parents[1] / "assets" / "atlas" / "aal90.tsv"


@dataclass(frozen=True)
class Reading:
    matrix: str | None = None  # which of a result's matrices, or which array of an archive
    regions: Path | None = None  # a file of names, one a line
    empty_is_missing: bool = True  # in matrix files, a region without any edge is missing
    with_measured: bool = True  # read the direct measurements beside generated matrices
    others: tuple[Path, ...] = ()  # files that are no matrices, though they may lie among them


@dataclass(frozen=True)
class Source:
    name: str  # its path below the folder that all share, without a suffix
    aliases: tuple[str, ...] = ()  # such as its series UID
    record: Record | None = None  # if it is a result of this product


@dataclass(frozen=True, eq=False)
class Networks:
    sources: list[Source]
    edges: np.ndarray  # [scans, edges], NaN where missing
    measured: np.ndarray | None = None  # likewise, if `edges` were generated
    regions: list[str] | None = None
    description: str = "as given"
    stacked: bool = True  # only their order tells which is whose
    left_out: list[tuple[str, str]] = field(default_factory=list)  # scan and reason
    notes: list[str] = field(default_factory=list)


def read_networks(paths: Sequence[Path], reading: Reading = Reading()) -> Networks:
    """Read folders of results, matrix files and folders of them, or one stack."""
    paths = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links keep their names)
    root = Path(os.path.commonpath([path if len(paths) == 1 else path.parent for path in paths]))
    found = {path: sorted(_records(path)) for path in paths}
    if not any(found.values()):
        return _read_files(paths, root if root.is_dir() else root.parent, reading)
    if strays := [path for path in paths if not found[path] and path.is_file()]:
        raise InputError(f"{strays[0]} is a file among folders of results; give only one kind")
    return _read_results(sorted({r for path in paths for r in found[path]}), root, reading)


def _records(path: Path) -> Iterator[Path]:
    visited = set()
    for folder, folders, files in os.walk(path, followlinks=True):
        is_new = (real := Path(folder).resolve()) not in visited
        visited.add(real)
        folders[:] = sorted(name for name in folders if is_new and not name.startswith("."))
        for name in files if is_new else ():
            if name == RECORD or (name.startswith("sub-") and name.endswith(f"_{RECORD}")):
                yield Path(folder, name)


def _read_results(paths: list[Path], root: Path, reading: Reading) -> Networks:
    kind = (reading.matrix or "connectome").removesuffix(".tsv")
    if kind not in GENERATED | MEASURED:
        raise InputError(f"--matrix is one of {', '.join(GENERATED | MEASURED)} for results")
    usable, left_out = [], []
    for path in paths:
        record, name = read_record(path), _result_name(path, root)
        if record["qc"]["status"] == "fail":
            left_out.append((name, "it failed quality control"))
        elif not _has(record, kind):
            left_out.append((name, f"it has no {kind}.tsv"))
        else:
            usable.append((name, path, record))
    if not usable:
        raise InputError(f"{root} has no usable result; of {left_out[0][0]}, {left_out[0][1]}")
    records = [record for _, _, record in usable]
    atlases = {tuple(_atlas(record, kind)[0]) for record in records}
    if len(atlases) > 1:
        raise InputError(f"{root} has results on {len(atlases)} atlases; study each on its own")
    regions = list(atlases.pop())
    _check_size(len(usable), len(regions))
    notes, measured = [], None
    if kind in GENERATED and reading.with_measured:
        direct = [_has(record, "measured") and "atlas" not in record for record in records]
        if any(direct):
            measured = np.full((len(usable), len(regions) * (len(regions) - 1) // 2), np.nan, "f")
            for row in np.flatnonzero(direct):
                measured[row] = _result_edges(*usable[row][1:], "measured")
        if not all(direct):
            notes.append(
                "Scans with no direct measurement on AAL90 to check the generated matrix against:"
                f" {direct.count(False)}."
            )
    return Networks(
        sources=[_source(name, record) for name, _, record in usable],
        edges=np.array([_result_edges(path, record, kind) for _, path, record in usable]),
        measured=measured,
        regions=regions,
        description=(GENERATED | MEASURED)[kind],
        stacked=False,
        left_out=left_out,
        notes=notes,
    )


def _result_name(path: Path, root: Path) -> str:
    if path.name != RECORD:
        return path.name.removesuffix(f"_{RECORD}")
    return root.name if path.parent == root else path.parent.relative_to(root).as_posix()


def _source(name: str, record: Record) -> Source:
    uid = (record.get("source") or {}).get("series_uid")
    return Source(name, (uid,) if uid else (), record)


def _has(record: Record, kind: str) -> bool:
    """BIDS records list their files under the plain names too."""
    return f"{kind}.tsv" in [*record.get("files", ()), *record.get("outputs", ())]


def _atlas(record: Record, kind: str) -> tuple[list[str], list[str]]:
    """The regions of one of a result's matrices, and the missing among them."""
    if kind in MEASURED and "atlas" in record:
        return record["atlas"]["regions"], record["atlas"]["missing_regions"]
    return _aal90_names(), record["qc"]["missing_regions"]


def _result_edges(path: Path, record: Record, kind: str) -> np.ndarray:
    file = path.with_name(Path(record.get("files", {}).get(f"{kind}.tsv", f"{kind}.tsv")).name)
    regions, missing = _atlas(record, kind)
    try:  # ours have one plain form, which NumPy reads several times faster than `read_matrices`
        matrix = np.loadtxt(file, np.float32, delimiter="\t", encoding="utf-8-sig")
        matrix = matrix.reshape(len(regions), len(regions))
    except ValueError as error:
        raise InputError(
            f"{file} is not the matrix that was written; run its scan again"
        ) from error
    absent = [regions.index(name) for name in missing]
    matrix[absent] = matrix[:, absent] = np.nan
    if kind.startswith("mean_"):  # without streamlines there is no FA or length to average
        matrix[matrix == 0] = np.nan
    return to_edges(matrix)


def _read_files(paths: list[Path], root: Path, reading: Reading) -> Networks:
    others = {path.resolve() for path in reading.others}
    listed = [file for path in paths for file in (_files_in(path) if path.is_dir() else [path])]
    files = [file for file in dict.fromkeys(listed) if file.resolve() not in others]
    if not files:
        raise InputError(f"{paths[0]} holds no results and no matrices ({', '.join(SUFFIXES)})")
    regions = list(read_region_names(reading.regions)) if reading.regions else None
    blocks, emptied, nodes = [], 0, 0
    for file in files:
        matrices = read_matrices(file, reading.matrix, missing=True)
        if len(matrices.weights) > 1 and len(files) > 1:
            raise InputError(f"{file} is a stack; give it alone, or give one matrix a file")
        regions = regions or (list(matrices.regions) if matrices.regions else None)
        nodes = nodes or matrices.weights.shape[-1]
        _check_regions(matrices, file, nodes, regions)
        _check_size(len(files) * len(matrices.weights), nodes)
        weights = matrices.in_order(regions, file).weights.astype(np.float32, copy=False)
        if reading.empty_is_missing:
            empty = ~(np.abs(weights) > 0).any(2)
            weights[empty] = weights.mT[empty] = np.nan
            emptied += int(np.any(empty, axis=-1).sum())
        blocks.append(to_edges(weights))
    edges, stacked = np.concatenate(blocks), len(blocks[0]) > 1
    names = [file.relative_to(root).with_suffix("").as_posix() for file in files]
    names = [f"matrix {row + 1}" for row in range(len(edges))] if stacked else names
    note = f"Scans with a region that has no edge, which is taken as missing: {emptied}."
    return Networks(
        [Source(name) for name in names],
        edges,
        regions=regions,
        stacked=stacked,
        notes=[note] if emptied else [],
    )


def _files_in(folder: Path) -> list[Path]:
    files = (path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    return sorted(path for path in files if path.suffix.lower() in SUFFIXES)


def _check_regions(matrices: Matrices, file: Path, nodes: int, regions: list[str] | None) -> None:
    if (found := matrices.weights.shape[-1]) != nodes:
        raise InputError(f"{file} has {found} regions, and the matrices before it have {nodes}")
    if regions and len(regions) != nodes:
        raise InputError(f"{file} has {nodes} regions, and --regions names {len(regions)}")


def _check_size(scans: int, nodes: int) -> None:
    if scans * nodes * (nodes - 1) // 2 > MAX_VALUES:
        raise InputError(
            f"{scans} matrices of {nodes} regions are over the limit of {MAX_VALUES:,} edges in all"
        )


@cache
def _aal90_names() -> list[str]:
    """Read from the list alone: the atlas module would load Numba and the volume."""
    return [row.cells[1] for row in read_rows(_AAL90)]
