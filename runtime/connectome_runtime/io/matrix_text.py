"""One matrix as delimited text, with or without region names."""

import csv
import io
from collections.abc import Sequence
from itertools import dropwhile, pairwise
from pathlib import Path

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.io.tables import (
    MISSING,
    Row,
    format_table,
    is_number,
    parse_numbers,
    read_rows,
)


def read(path: Path) -> tuple[np.ndarray, tuple[str, ...] | None]:
    """The numbers, NaN where a cell is empty, and the names above or beside them."""
    rows = _without_margins(read_rows(path))
    if len(rows) < 2:
        raise InputError(f"{path} holds no matrix: it has fewer than two rows of numbers")
    width = max(len(row.cells) for row in rows[1:])
    top, side = rows[0].cells, [row.cells[0] for row in rows]
    framed = not is_number(top[0]) or len(top) < width  # by a corner cell, or by the lack of one
    has_top = _are_names(top[1:]) or (_count_up(top[1:]) and (framed or len(rows) == width + 1))
    body = rows[has_top:]
    has_side = _are_names(side[1:]) or (_count_up(side[1:]) and width == len(body) + 1)

    nodes = len(body)
    lengths = [len(row.cells) - has_side for row in body]
    is_triangle = all(length - index in (0, 1) for index, length in enumerate(lengths))
    for row, length in zip(body, lengths, strict=True):
        if length != nodes and not is_triangle:
            raise InputError(
                f"{path}, line {row.line} has {length} values, but there are {nodes} rows;"
                " a matrix must be square"
            )
    cells = [cell for row in body for cell in (row.cells[has_side:] + [""] * nodes)[:nodes]]
    numbers = parse_numbers(
        cells, lambda i: f"{path}, line {body[i // nodes].line}, column {i % nodes + has_side + 1}"
    ).reshape(nodes, nodes)

    columns = top[-nodes:] if has_top else []
    names = side[has_top:] if has_side else columns
    if has_top and len(top) not in (nodes, nodes + 1):
        raise InputError(f"{path}, line {rows[0].line} has {len(top)} names for {nodes} regions")
    if sorted(names) == sorted(set(columns)):  # the rows may have been sorted in a spreadsheet
        numbers, names = numbers[[names.index(name) for name in columns] or slice(None)], columns
    return numbers, tuple(names) if _are_names(names) else None


def read_region_names(path: Path) -> tuple[str, ...]:
    """Names from a list with one on each line."""
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text") from error
    return tuple(line.strip() for line in lines if line.strip())


def format_matrix(
    weights: np.ndarray, delimiter: str = "\t", regions: Sequence[str] | None = None
) -> str:
    """Rows of numbers, with any names above and beside them. Missing values are `nan`."""
    # Most entries of a connectome are zero, and most of the time goes on formatting the others.
    cells = np.where(weights == 0, "0", "%.7g").tolist()
    template = "".join(delimiter.join(row) + "\n" for row in cells)
    numbers = template % tuple(weights[weights != 0].tolist())
    if not regions:
        return numbers
    names = next(csv.reader(io.StringIO(format_table(regions, [])), delimiter="\t"))
    text = io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, lineterminator="\n")
    writer.writerow(["", *names])
    rows = zip(names, numbers.splitlines(), strict=True)
    writer.writerows([name, *row.split(delimiter)] for name, row in rows)
    return text.getvalue()


def _without_margins(rows: list[Row]) -> list[Row]:
    """Without titles above the matrix, notes below it and empty columns to its left."""

    def is_remark(row: Row) -> bool:
        filled = [cell for cell in row.cells if cell]
        return len(filled) == 1 and _are_names(filled)

    rows = list(dropwhile(is_remark, rows))
    # The last row of an upper triangle is a bare name too, but the header has it.
    while rows and is_remark(rows[-1]) and "".join(rows[-1].cells) not in rows[0].cells:
        rows.pop()
    margin = min((next(i for i, c in enumerate(row.cells) if c) for row in rows), default=0)
    return [Row(row.line, row.cells[margin:]) for row in rows]


def _are_names(cells: Sequence[str]) -> bool:
    """Most are words. A single word among numbers is a fault, to be reported as one."""
    words = sum(cell.casefold() not in MISSING and not is_number(cell) for cell in cells)
    return 2 * words > len(cells)


def _count_up(cells: Sequence[str]) -> bool:
    """Whether the cells could be the regions' numbers."""
    whole = len(cells) > 1 and all(cell.isdecimal() and len(cell) < 10 for cell in cells)
    return whole and all(int(before) < int(after) for before, after in pairwise(cells))
