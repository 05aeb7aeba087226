"""What GraphTreeGen is trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np

from connectome_runtime.analysis import participants
from connectome_runtime.errors import InputError
from connectome_runtime.io.matrices import as_graphs, read_all
from connectome_runtime.io.tables import ID_COLUMNS, Table, read_table

_BY_GRAPH = ("source", "target", "people", "labels")


@dataclass(frozen=True, eq=False)
class Graphs:
    """Checked training data. Make it with `of` or `read`."""

    source: np.ndarray
    target: np.ndarray | None  # None to reconstruct the source
    people: np.ndarray
    labels: np.ndarray | None  # classes to learn from the frozen encoder
    regions: Sequence[str] | None
    target_regions: Sequence[str] | None

    @classmethod
    def of(
        cls,
        source: np.ndarray,
        target: np.ndarray | None = None,
        people: Sequence[object] | np.ndarray | None = None,
        labels: Sequence[str] | np.ndarray | None = None,
        regions: Sequence[str] | None = None,
        target_regions: Sequence[str] | None = None,
    ) -> Self:
        """Without `people`, each graph is another person's."""
        source = as_graphs(source, "the source")
        target = None if target is None else as_graphs(target, "the target")
        people = np.arange(len(source)) if people is None else np.asarray(people)
        labels = None if labels is None else np.asarray(labels, dtype=str)
        for name, column in (("targets", target), ("people", people), ("labels", labels)):
            if column is not None and len(column) != len(source):
                raise InputError(
                    f"there are {len(source)} source graphs but {len(column)} {name};"
                    " each graph needs one, in the same order"
                )
        target_regions = regions if target is None else target_regions
        return cls(source, target, people, labels, regions, target_regions)

    @classmethod
    def read(
        cls,
        source: Path,
        target: Path | None = None,
        table: Path | None = None,
        columns: participants.Columns | None = None,
    ) -> Self:
        """From stacks, which pair by their order, or from folders, which pair by file name.

        Labels are read only if `columns` names their group.
        """
        sources, names = read_all([source])
        if source.is_dir():
            names = [Path(name).name for name in names]
        people = [participants.bids_subject(name) if source.is_dir() else None for name in names]
        labels = None
        if table:
            columns = columns or participants.Columns()
            people, labels = _describe(read_table(table), names, source.is_dir(), columns)
        people = [person or name for person, name in zip(people, names, strict=True)]
        if target is None:
            return cls.of(sources.weights, None, people, labels, sources.regions)
        targets, target_names = read_all([target])
        if source.is_dir() or target.is_dir():
            _require_pairs(names, target_names)
        targets = targets.in_order(sources.regions, target, strict=False)
        return cls.of(
            sources.weights, targets.weights, people, labels, sources.regions, targets.regions
        )

    @property
    def wanted(self) -> np.ndarray:
        return self.source if self.target is None else self.target

    def __getitem__(self, rows: np.ndarray) -> Self:
        columns = {name: getattr(self, name) for name in _BY_GRAPH}
        return replace(self, **{k: v[rows] for k, v in columns.items() if v is not None})


def _describe(
    table: Table, names: list[str], by_name: bool, columns: participants.Columns
) -> tuple[list[str | None], list[str] | None]:
    """Each graph's person and label."""
    rows: Sequence[int | None] = range(len(table))
    id_column = table.require(columns.id) if columns.id else table.find(*ID_COLUMNS)
    if by_name:
        id_column, rows = participants.match(table, [[name] for name in names], columns.id)
    elif len(table) != len(names):
        raise InputError(
            f"the stack has {len(names)} matrices and {table.path} has {len(table)} rows;"
            " it needs one for each matrix, in the same order"
        )
    if None in rows:
        raise InputError(f"{table.path} has no row for {names[rows.index(None)]}")
    found = [row for row in rows if row is not None]
    people = participants.people_by_row(table, id_column, columns.person)
    labels = None
    if column := columns.group:
        stated = table.labels(column)
        if unknown := [row for row in found if stated[row] is None]:
            raise InputError(f"{table.where(unknown[0], column)} is empty")
        labels = [str(stated[row]) for row in found]
    return [people[row] for row in found], labels


def _require_pairs(sources: list[str], targets: list[str]) -> None:
    """Pairs of different people would train without complaint, and learn only the mean."""
    for pair in zip(sources, targets, strict=False):
        source, target = (Path(name).stem for name in pair)
        if source != target:
            raise InputError(
                f"the source {source} would be paired with the target {target}; give two stacks,"
                " or two folders in which the files of a pair have the same name"
            )
