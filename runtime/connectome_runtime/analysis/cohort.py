"""Networks joined to a table of participants: who is in a study, and who is left out and why."""

import hashlib
from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from connectome_runtime.analysis import participants
from connectome_runtime.analysis.edges import ends
from connectome_runtime.analysis.networks import Networks, Source
from connectome_runtime.analysis.participants import Columns
from connectome_runtime.errors import InputError
from connectome_runtime.io.results import Record
from connectome_runtime.io.tables import ID_COLUMNS, Table


@dataclass(frozen=True, eq=False)
class Cohort:
    """The arrays have an entry for each scan that is used."""

    names: np.ndarray
    people: np.ndarray
    groups: np.ndarray  # empty text throughout if the study has no groups
    covariates: np.ndarray  # [scans, terms]
    edges: np.ndarray  # [scans, edges], NaN where missing
    measured: np.ndarray | None  # the direct measurements, if `edges` were generated
    regions: list[str]
    named: bool  # whether `regions` are real names, not just numbers
    description: str  # of the matrices
    readings: list[str] = field(default_factory=list)  # how each covariate was read
    left_out: list[tuple[str, str]] = field(default_factory=list)  # scan and reason
    notes: list[str] = field(default_factory=list)

    def sizes(self) -> dict[str, int]:
        """The number of people in each group."""
        names = np.unique(self.groups).tolist()
        return {name: len(set(self.people[self.groups == name])) for name in names}


@dataclass(frozen=True)
class _Entry:
    name: str
    person: str
    row: int | None = None
    group: str | None = ""  # None if the table should give one and does not


def join(networks: Networks, table: Table | None = None, columns: Columns | None = None) -> Cohort:
    """Give each scan its person, group and covariates. A lone stack follows the table's order."""
    columns = columns or Columns()
    if table is None:
        if columns != Columns():
            raise InputError("naming columns needs a table; give it with --participants")
        entries = [_Entry(source.name, _person(source)) for source in networks.sources]
    else:
        entries = _entries(networks, table, columns)
    reasons = _reasons(networks, entries, table is not None)
    usable = [i for i in range(len(entries)) if i not in reasons]
    design, readings = np.empty((len(usable), 0)), list[str]()
    if table is not None and usable:
        rows = [row for i in usable if (row := entries[i].row) is not None]
        design, readings = participants.covariates(table, rows, columns)
    complete = ~np.isnan(design).any(1)
    reasons |= {usable[i]: "a covariate is missing" for i in np.flatnonzero(~complete)}
    kept = [i for i in usable if i not in reasons]
    left_out = networks.left_out + [(entries[i].name, reasons[i]) for i in sorted(reasons)]
    records = [record for i in kept if (record := networks.sources[i].record)]
    notes = [*_remarks(records), *networks.notes, *_left_out_notes(left_out)]
    if len(kept) < 2:
        raise InputError(" ".join([f"a study needs two scans, and has {len(kept)}.", *notes]))
    if table is not None and (idle := len(table) - len({e.row for e in entries} - {None})):
        notes.append(f"Rows of the table with no usable scan: {idle} of {len(table)}.")
    selection = kept if len(kept) < len(entries) else slice(None)
    return Cohort(
        names=np.array([entries[i].name for i in kept]),
        people=np.array([entries[i].person for i in kept]),
        groups=np.array([entries[i].group for i in kept]),
        covariates=design[complete],
        edges=networks.edges[selection],
        measured=None if networks.measured is None else networks.measured[selection],
        regions=networks.regions
        or [str(i + 1) for i in range(ends(networks.edges.shape[1]).max() + 1)],
        named=networks.regions is not None,
        description=networks.description,
        readings=readings,
        left_out=left_out,
        notes=notes,
    )


def _entries(networks: Networks, table: Table, columns: Columns) -> list[_Entry]:
    rows: list[int | None]
    if networks.stacked:
        if len(table) != len(networks.sources):
            raise InputError(
                f"the stack has {len(networks.sources)} matrices and {table.path} has {len(table)}"
                " rows; a stack needs one row for each matrix, in the same order"
            )
        id_column = table.require(columns.id) if columns.id else table.find(*ID_COLUMNS)
        rows = list(range(len(table)))
    else:
        names = [(source.name, *source.aliases) for source in networks.sources]
        id_column, rows = participants.match(table, names, columns.id)
    ids = table.text(id_column) if id_column else [""] * len(table)
    people = participants.people_by_row(table, id_column, columns.person)
    groups = participants.groups_by_row(table, columns.group) or [""] * len(table)
    entries = []
    for source, row in zip(networks.sources, rows, strict=True):
        if row is None:
            entries.append(_Entry(source.name, _person(source)))
            continue
        name = (networks.stacked and ids[row]) or source.name
        # Where the table only names the scan, its BIDS name may know better whose it is.
        subject = participants.bids_subject(source.name) if people[row] == ids[row] else None
        entries.append(_Entry(name, subject or people[row] or name, row, groups[row]))
    return entries


def _person(source: Source) -> str:
    return participants.bids_subject(source.name) or source.name


def _reasons(networks: Networks, entries: list[_Entry], has_table: bool) -> dict[int, str]:
    """Why each scan that cannot be used cannot."""
    reasons, seen = {}, set()
    for i, (entry, edges) in enumerate(zip(entries, networks.edges, strict=True)):
        digest = hashlib.sha256(edges.data).digest()
        if has_table and entry.row is None:
            reasons[i] = "it is not in the table"
        elif entry.group is None:
            reasons[i] = "its group is missing"
        elif not (np.abs(edges) > 0).any():
            reasons[i] = "its matrix is empty"
        elif digest in seen:
            reasons[i] = "its matrix is a copy of an earlier one"
        else:
            seen.add(digest)
    return reasons


def _remarks(records: list[Record]) -> list[str]:
    """What could make the scans differ for reasons other than their brains."""
    notes = []
    if warned := sum(record["qc"]["status"] == "warn" for record in records):
        notes.append(f"Scans used in spite of a quality warning: {warned}.")
    if simulated := sum(bool((record.get("source") or {}).get("simulated")) for record in records):
        notes.append(f"Simulated scans: {simulated}.")
    if len({record.get("hashes", {}).get("bundle") for record in records}) > 1:
        notes.append("The results come from different bundles, which can look like an effect.")
    kinds = Counter(record.get("input", {}).get("kind") for record in records)
    if len(kinds) > 1:
        listed = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
        notes.append(
            f"The inputs are of different kinds ({listed}), which can look like an effect."
        )
    return notes


def _left_out_notes(left_out: list[tuple[str, str]]) -> list[str]:
    examples = {reason: name for name, reason in reversed(left_out)}
    return [
        f"Left out {examples[reason]}"
        f": {reason}{f'; likewise {count - 1} more' if count > 1 else ''}."
        for reason, count in Counter(reason for _, reason in left_out).items()
    ]
