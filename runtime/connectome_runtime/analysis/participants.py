"""Which row of a table of participants describes which scan."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.io.tables import (
    GROUP_COLUMNS,
    ID_COLUMNS,
    MISSING,
    PERSON_COLUMNS,
    Table,
    is_number,
    label_key,
)

SESSION_COLUMNS = ("session_id", "session", "ses")
SCAN_COLUMNS = ("series_uid", "scan_id", "file", "filename")
# These name categories even where they are numbered.
FACTOR_COLUMNS = ("site", "site_id", "scanner", "centre", "center", "batch")
MAX_LEVELS = 50


@dataclass(frozen=True)
class Columns:
    """Columns of the table. Those left as None are found by their usual names."""

    id: str | None = None
    person: str | None = None
    group: str | None = None
    covariates: tuple[str, ...] = ()
    factors: tuple[str, ...] = ()  # covariates that are categories although they look like numbers


def match(
    table: Table, scans: Sequence[Sequence[str]], column: str | None = None
) -> tuple[str, list[int | None]]:
    """The column that names the scans, and each scan's row or None.

    Each scan has one or more names, such as its path and its series UID. An id matches a name, a
    folder of it, or the start of either up to an underscore: `01` matches `sub-01_ses-a_dwi`.
    """
    usual = list(filter(None, map(table.find, (*ID_COLUMNS, *SCAN_COLUMNS))))
    columns = [table.require(column)] if column else usual or [table.require(*ID_COLUMNS[:2])]
    matches = {column: _candidates(table, column, scans, _key) for column in columns}
    column = max(columns, key=lambda column: sum(len(rows) == 1 for rows in matches[column]))
    for names, found in zip(scans, matches[column], strict=True):
        if len(found) > 1:
            lines = " and ".join(str(table.rows[row].line) for row in found[:2])
            raise InputError(
                f"{table.path}: lines {lines} both match the scan {names[0]!r};"
                f" give each its own {column}, or add a column 'session'"
            )
    rows = [found[0] if found else None for found in matches[column]]
    _refuse_lost_zeros(table, column, scans, rows)
    if all(row is None for row in rows):
        raise InputError(
            f"{table.path}: no {column} (such as {table.text(column)[0]!r}) names a scan (such as"
            f" {scans[0][0]!r}); correct the ids, or name their column with --id"
        )
    return column, rows


def people_by_row(table: Table, id_column: str | None, column: str | None = None) -> list[str]:
    """Each row's person, spelt one way for each; empty if the table does not say."""
    others = [name for name in PERSON_COLUMNS if table.find(name) != id_column]
    if id_column in map(table.find, ("scan", *SCAN_COLUMNS)):
        others.append("id")
    column = table.require(column) if column else table.find(*others)
    ids = table.text(id_column) if id_column else [""] * len(table)
    stated = table.text(column) if column else ids
    spellings: dict[str, str] = {}
    people = []
    for person, id_ in zip(stated, ids, strict=True):
        person = id_ if person.casefold() in MISSING else person
        person = bids_subject(person) or person
        people.append(spellings.setdefault(_key(person), person))
    return people


def groups_by_row(table: Table, column: str | None = None) -> list[str | None] | None:
    """Each row's group, or None if no column is given and none has a usual name."""
    column = table.require(column) if column else table.find(*GROUP_COLUMNS)
    return table.labels(column) if column else None


def covariates(table: Table, rows: Sequence[int], columns: Columns) -> tuple[np.ndarray, list[str]]:
    """The design [rows, terms] with NaN for the missing, and how each covariate was read."""
    used = Table(table.path, table.header, [table.rows[row] for row in rows])
    factors = {used.require(name) for name in columns.factors} | set(map(used.find, FACTOR_COLUMNS))
    blocks, readings = [np.empty((len(rows), 0))], []
    for name in dict.fromkeys(map(used.require, (*columns.covariates, *columns.factors))):
        labels = used.labels(name)
        stated = [label for label in labels if label is not None]
        if not stated:
            raise InputError(f"{table.path}: the covariate {name!r} has no value for any scan")
        # "71 years" is a number with a fault, not a category.
        numeric = sum(is_number(label.split()[0]) for label in stated)
        if name not in factors and 2 * numeric > len(stated):
            blocks.append(used.numbers(name)[:, None])
            readings.append(f"{name} (a number)")
            continue
        levels = sorted(set(stated), key=label_key)
        if len(levels) > MAX_LEVELS or 2 * len(levels) > max(len(stated), 6):
            raise InputError(
                f"{table.path}: the covariate {name!r} is not numbers, and has too many values"
                f" ({len(levels)}, such as {levels[0]!r}) to be categories"
            )
        indicators = [[label == level if label else np.nan for level in levels] for label in labels]
        blocks.append(np.array(indicators, dtype=float))
        readings.append(f"{name} (categories: {', '.join(levels)})")
    return np.hstack(blocks), readings


def bids_subject(name: str) -> str | None:
    """`sub-01` from a name that goes on to a session, a run or a suffix as BIDS names do."""
    found = re.search(r"(?:^|/)(sub-[a-z0-9+]+)(?:/|_[a-z]+-|_dwi|$)", name, re.IGNORECASE)
    return found[1] if found else None


def _candidates(
    table: Table, column: str, scans: Sequence[Sequence[str]], key: Callable[[str], str]
) -> list[list[int]]:
    """For each scan, all the rows that could be meant."""
    session_column = table.find(*SESSION_COLUMNS)
    sessions = table.text(session_column) if session_column else [""] * len(table)
    exact, of_any_session = defaultdict(list), defaultdict(list)
    for row, (id_, session) in enumerate(zip(table.text(column), sessions, strict=True)):
        if id_ and (session.casefold() in MISSING or "ses-" in id_):
            exact[key(id_)].append(row)
        elif id_:
            exact[key(f"{id_}_{session}")].append(row)
            of_any_session[key(id_)].append(row)

    def rows(names: Sequence[str]) -> list[int]:
        # A scan that states its session matches no row of another session.
        indices = [exact] if "ses-" in names[0] else [exact, of_any_session]

        def longest(keys: Sequence[str]) -> list[int]:
            return next((index[k] for k in keys for index in indices if k in index), [])

        parts = [names[0], *names[0].split("/")]
        whole = longest([key(name) for name in names])
        return whole or sorted({row for part in parts for row in longest(_starts(key(part)))})

    return [rows(names) for names in scans]


def _refuse_lost_zeros(
    table: Table, column: str, scans: Sequence[Sequence[str]], rows: list[int | None]
) -> None:
    """A spreadsheet turns 007 into 7, which would drop the first 99 people of a study."""
    unmatched = [names for names, row in zip(scans, rows, strict=True) if row is None]
    loose = _candidates(table, column, unmatched, lambda n: re.sub(r"(?<!\d)0+(?=\d)", "", _key(n)))
    used = set(rows)
    for names, found in zip(unmatched, loose, strict=True):
        if found and found[0] not in used:
            raise InputError(
                f"{table.where(found[0], column)}: {table.text(column)[found[0]]!r} or its session"
                f" differs from the scan {names[0]!r} by leading zeros; format the column as text"
                " and type them"
            )


def _key(name: str) -> str:
    name = unicodedata.normalize("NFKC", name).casefold().replace("\\", "/")
    name = re.sub(r"\.(nii(\.gz)?|tsv|csv|txt|npy|npz|mat|graphml)$", "", name)
    return re.sub(r"(^|_)(sub|ses)-", r"\1", name.replace("/", "_"))


def _starts(key: str) -> list[str]:
    """The key, then its starts up to each underscore, the longest first."""
    words = key.split("_")
    return ["_".join(words[:count]) for count in range(len(words), 0, -1)]
