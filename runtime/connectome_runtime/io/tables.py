"""Delimited text, read as people and spreadsheets save it and written so that text stays text."""

import csv
import io
import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from connectome_runtime.errors import InputError

MAX_BYTES = 200_000_000
ID_COLUMNS = (
    "participant_id",
    "id",
    "subject_id",
    "sub_id",
    "participant",
    "subject",
    "patient_id",
    "scan",
)
PERSON_COLUMNS = (
    "person",
    "person_id",
    "participant_id",
    "subject_id",
    "participant",
    "subject",
    "sub_id",
    "patient_id",
)
GROUP_COLUMNS = ("group", "diagnosis", "label", "dx", "dx_group", "class")
MISSING = frozenset({"", "n/a", "na", "nan", "#n/a", "null"})

_SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")


@dataclass(frozen=True)
class Row:
    line: int  # where the row ends in its file, from 1
    cells: list[str]


def read_rows(path: Path) -> list[Row]:
    """The rows of a file separated by tabs, semicolons, commas or spaces.

    Cells are trimmed, and may differ in number from row to row. Empty rows, `#` comments and
    columns at the right that are empty throughout are dropped.
    """
    lines = _read_lines(path)
    delimiter = _delimiter(lines)
    if delimiter == " ":
        lines = [line.strip().replace("\t", " ") for line in lines]
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [Row(reader.line_num, list(map(str.strip, cells))) for cells in reader]
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}; check the quotes") from error
    if rows[-1].cells:  # it has swallowed the added empty line, and perhaps many rows
        start = rows[-2].line + 1 if rows[1:] else 1
        raise InputError(f"{path}, line {start}: a quote is opened and never closed")
    rows = [row for row in rows if any(row.cells)]
    if not rows:
        raise InputError(f"{path} is empty")
    width = max(map(_filled, rows))
    return [Row(row.line, row.cells[:width]) for row in rows]


def parse_numbers(cells: Sequence[str], where: Callable[[int], str]) -> np.ndarray:
    """Cells as float64, with NaN for the missing. `where(i)` names cell i in a message.

    The cells settle between them whether the decimal mark is a point or a comma.
    """
    try:
        return np.array(cells, dtype=float)
    except ValueError:
        pass
    point = [_number(cell, decimal=".", thousands=",") for cell in cells]
    comma = [_number(cell, decimal=",", thousands=".") for cell in cells]
    if None not in point and None not in comma and any("," in cell for cell in cells):
        index = next(i for i, cell in enumerate(cells) if "," in cell)
        raise InputError(
            f"{where(index)}: {cells[index]!r} could be {comma[index]:g} or {point[index]:g};"
            " save numbers with a decimal point and no thousands separator"
        )
    best = min(point, comma, key=lambda numbers: numbers.count(None))
    if None in best:
        index = best.index(None)
        raise InputError(f"{where(index)}: expected a number, found {cells[index][:40]!r}")
    return np.array(best, dtype=float)


def is_number(cell: str) -> bool:
    """Whether a cell holds a number, with either decimal mark."""
    try:
        return not math.isnan(float(cell))
    except ValueError:
        readings = (_number(cell, ".", ","), _number(cell, ",", "."))
        return any(number is not None and not math.isnan(number) for number in readings)


@dataclass(frozen=True)
class Table:
    """A table with a header. Column names match whatever their case and punctuation."""

    path: Path
    header: list[str]
    rows: list[Row]

    def __len__(self) -> int:
        return len(self.rows)

    def find(self, *names: str) -> str | None:
        """The first of `names` that the table has, as the table spells it."""
        columns = {_column_key(column): column for column in self.header}
        keys = map(_column_key, names)
        return next((columns[key] for key in keys if key in columns), None)

    def require(self, *names: str) -> str:
        """As `find`, for a column that must be there."""
        column = self.find(*names)
        if column is None:
            raise InputError(
                f"{self.path} has no column {' or '.join(map(repr, names))};"
                f" its columns are {', '.join(map(repr, self.header[:30]))}"
            )
        return column

    def text(self, name: str) -> list[str]:
        """A column as it was typed: 007 stays 007."""
        column = self.require(name)
        if sum(_column_key(other) == _column_key(column) for other in self.header) > 1:
            raise InputError(f"{self.path} has two columns named {column!r}; rename one")
        index = self.header.index(column)
        return [unicodedata.normalize("NFC", row.cells[index]) for row in self.rows]

    def labels(self, name: str) -> list[str | None]:
        """A column of categories, None where missing. `AD` and `ad`, or 1 and 1.0, are one."""
        cells = self.text(name)
        spellings: dict[str, str] = {}
        for cell, _ in Counter(cells).most_common():
            spellings.setdefault(label_key(cell), cell)
        return [
            None if cell.casefold() in MISSING else spellings[label_key(cell)] for cell in cells
        ]

    def numbers(self, name: str) -> np.ndarray:
        """A column of finite numbers, NaN where missing."""
        numbers = parse_numbers(self.text(name), lambda row: self.where(row, name))
        if np.isinf(numbers).any():
            raise InputError(f"{self.where(int(np.isinf(numbers).argmax()), name)} is infinite")
        return numbers

    def where(self, row: int, name: str) -> str:
        """A cell's place, for a message."""
        return f"{self.path}, line {self.rows[row].line}, column {name!r}"


def read_table(path: Path) -> Table:
    """A table with a header, below any title lines."""
    rows = read_rows(path)
    # A title, or a line that groups the columns, names fewer than the header does.
    named = [sum(map(bool, row.cells)) for row in rows[:20]]
    start = next((i for i, row in enumerate(rows[:20]) if named[i] > 1 and _names_ids(row)), None)
    header, *body = rows[named.index(max(named)) if start is None else start :]
    if not body:
        raise InputError(f"{path} has a header but no rows")
    width = len(header.cells)
    for row in body:
        if _filled(row) > _filled(header):
            raise InputError(
                f"{path}, line {row.line} has {_filled(row)} cells but the header on line"
                f" {header.line} has {_filled(header)}; name every column, and quote cells that"
                " hold the separator"
            )
    padded = [Row(row.line, (row.cells + [""] * width)[:width]) for row in body]
    return Table(path, header.cells, padded)


def label_key(label: str) -> str:
    """What the spellings of one category have in common."""
    key = " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")
    return re.sub(r"^(\d+)[.,]0+$", r"\1", key)


def format_table(header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> str:
    """Tab-separated text in which a spreadsheet finds no formula. Missing values are `n/a`."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t", lineterminator="\n")
    if header is not None:
        writer.writerow(map(_cell, header))
    writer.writerows(map(_cell, row) for row in rows)
    return text.getvalue()


def write_table(path: Path, header: Sequence[str] | None, rows: Iterable[Sequence[object]]) -> None:
    """Write `format_table`'s text. Not atomic: meant for a folder that is being staged."""
    path.write_text(format_table(header, rows), encoding="utf-8", newline="")


def _cell(value: object) -> str:
    if isinstance(value, float | np.floating):
        return "n/a" if math.isnan(value) else f"{value:.7g}"
    if isinstance(value, str):
        # Some spreadsheets also split at commas and semicolons, where a formula could then start.
        value = re.sub(r"([,;]\s*)(?=[=+@-])", r"\1'", value.replace("\r", " "))
        return "'" + value if value.lstrip(' "').startswith(_FORMULA_STARTS) else value
    return "n/a" if value is None else str(value)


def _read_lines(path: Path) -> list[str]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES // 10**6} MB, the limit for a text table")
    try:
        with path.open(encoding="utf-8-sig") as file:
            # Comments and Excel's "sep=;" become empty lines, so that line numbers stay right.
            return ["\n" if re.match(r"#(\s|$)|sep=.\s*$", line) else line for line in file]
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as 'CSV UTF-8'") from error


def _delimiter(lines: list[str]) -> str:
    """The first separator that most lines have outside quotes. A comma may be a decimal mark."""
    sample = [re.sub(r'"[^"]*"', "", line) for line in lines[:200] if line.strip()]
    return next((d for d in "\t;," if 2 * sum(d in line for line in sample) > len(sample)), " ")


def _filled(row: Row) -> int:
    """How many cells a row has, up to its last that is not empty."""
    return next(n for n in range(len(row.cells), 0, -1) if row.cells[n - 1])


def _names_ids(row: Row) -> bool:
    return not set(map(_column_key, row.cells)).isdisjoint(map(_column_key, ID_COLUMNS))


def _column_key(name: str) -> str:
    return re.sub(r"[\s_.-]+", "", unicodedata.normalize("NFKC", name).casefold())


def _number(cell: str, decimal: str, thousands: str) -> float | None:
    if cell.casefold() in MISSING:
        return math.nan
    cell = cell.replace("\N{MINUS SIGN}", "-")
    marks = thousands + _SPACES
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{marks}]\d{{3}})+([{decimal}]\d*)?", cell):
        cell = re.sub(f"[{marks}]", "", cell)
    try:
        return None if thousands in cell else float(cell.replace(decimal, "."))
    except ValueError:
        return None
