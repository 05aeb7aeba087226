"""A cohort's scans, joined by name to their reference connectomes, people and diagnoses."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from connectome_runtime.analysis.participants import (
    Columns,
    bids_subject,
    groups_by_row,
    match,
    people_by_row,
)
from connectome_runtime.errors import InputError
from connectome_runtime.inference.features import NODES
from connectome_runtime.io.tables import read_table
from connectome_runtime.options import Options

MATRIX_SUFFIXES = (".tsv", ".csv", ".txt", ".npy", ".npz", ".mat", ".graphml")


@dataclass(frozen=True, eq=False)
class Source:
    """One scan of a cohort."""

    name: str
    person: str
    path: Path
    reference: np.ndarray | None = None  # [90, 90]; without it, the scan's own dense tracking
    reference_in_mm3: bool = False  # if not, it is scaled to the total that tracking finds
    diagnosis: str = ""
    options: Options = field(default_factory=Options)


def find_sources(
    scans: Sequence[Path],
    references: Path | None = None,
    participants: Path | None = None,
    columns: Columns | None = None,
    options: Options | None = None,
) -> list[Source]:
    """A scan that no table or BIDS name assigns to a person is taken for a person of its own."""
    names = _names(scans)
    if participants:
        people, diagnoses = _described(names, participants, columns or Columns())
    else:
        people, diagnoses = [bids_subject(name) or name for name in names], [""] * len(names)
    matrices = _references(names, references) if references else [None] * len(names)
    rows = zip(names, people, scans, matrices, diagnoses, strict=True)
    return [
        Source(name, person, path, matrix, diagnosis=diagnosis, options=options or Options())
        for name, person, path, matrix, diagnosis in rows
    ]


def classes_of(sources: Sequence[Source]) -> tuple[str, ...]:
    """The diagnoses, each of which must be learnable from one person and testable on another."""
    classes = tuple(sorted({source.diagnosis for source in sources} - {""}))
    if len(classes) == 1:
        raise InputError(f"every diagnosis is {classes[0]!r}; give a second, or drop that column")
    for name in classes:
        if len({source.person for source in sources if source.diagnosis == name}) < 2:
            raise InputError(f"only one person has the diagnosis {name!r}; each needs at least two")
    return classes


def _names(scans: Sequence[Path]) -> list[str]:
    """Paths from the folder that holds them all, without the suffix."""
    paths = [Path(os.path.normpath(path.absolute())) for path in scans]
    root = os.path.commonpath([path.parent for path in paths])
    return [re.sub(r"\.nii(\.gz)?$", "", path.relative_to(root).as_posix()) for path in paths]


def _described(names: list[str], path: Path, columns: Columns) -> tuple[list[str], list[str]]:
    table = read_table(path)
    column, found = match(table, [[name] for name in names], columns.id)
    if None in found:
        raise InputError(f"{path} has no row for the scan {names[found.index(None)]!r}; add one")
    rows = [row for row in found if row is not None]
    people = people_by_row(table, column, columns.person)
    groups = groups_by_row(table, columns.group) or [None] * len(table)
    return [people[row] for row in rows], [groups[row] or "" for row in rows]


def _references(names: list[str], folder: Path) -> list[np.ndarray | None]:
    """Each scan's NAME.tsv (or another matrix format), or else NAME/connectome.tsv.

    NAME is the scan's file name, or the name of its folder, if no other scan shares it.
    """
    from connectome_runtime.io.matrices import read_matrices

    stems, parents = [Path(n).name for n in names], [Path(n).parent.as_posix() for n in names]
    matrices: list[np.ndarray | None] = []
    for name, stem, parent in zip(names, stems, parents, strict=True):
        keys = [name, *[stem] * (stems.count(stem) == 1), *[parent] * (parents.count(parent) == 1)]
        endings = (*MATRIX_SUFFIXES, "/connectome.tsv", "/reference/connectome.tsv")
        candidates = (folder / f"{key}{ending}" for key in keys for ending in endings)
        path = next((path for path in candidates if path.is_file()), None)
        weights = read_matrices(path).weights if path else None
        if weights is not None and (weights.shape != (1, NODES, NODES) or weights.min() < 0):
            raise InputError(
                f"{path}: a reference must be one 90 x 90 matrix with no negative weight"
            )
        matrices.append(None if weights is None else weights[0] * (1 - np.eye(NODES)))
    if all(matrix is None for matrix in matrices):
        raise InputError(f"{folder} holds no scan's reference, such as {names[0]}.tsv")
    return matrices
