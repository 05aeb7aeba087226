"""Gradient tables as tools and people write them."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from connectome_runtime.io.naming import beside
from connectome_runtime.io.refusal import Refusal
from connectome_runtime.options import Options

MAX_TABLE_BYTES = 1 << 20
NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
TYPOGRAPHY = str.maketrans("\N{MINUS SIGN}\N{EN DASH}\"'[]", "--    ")
MISSING = ("na", "n/a")


@dataclass(frozen=True, eq=False)
class Table:
    """The numbers as they are written: one entry for every volume of the file."""

    bvals: np.ndarray  # [n]
    vectors: np.ndarray  # [n, 3]
    frame: str  # the format's own
    paths: tuple[Path, ...]  # the b-values are from the first, and the vectors from the last


def find_table(scan: Path, options: Options) -> tuple[Path, ...]:
    """The (bval, bvec) or (MRtrix table,) of a scan: those named, else those beside it, or ()."""
    if options.grad:
        return (Path(options.grad),)
    bval = options.bval or beside(scan, "{}.bval", "{}.bvals", "{}.bval.txt", "bvals", "bvals.txt")
    bvec = options.bvec or beside(scan, "{}.bvec", "{}.bvecs", "{}.bvec.txt", "bvecs", "bvecs.txt")
    if bval and bvec:
        return Path(bval), Path(bvec)
    if not (options.bval or options.bvec) and (grad := beside(scan, "{}.b")):
        return (grad,)
    if bval or bvec:
        absent = "bvec" if bval else "bval"
        raise Refusal(scan, f"there is no .{absent} file beside the scan", f"give --{absent}")
    return ()


def read_table(paths: tuple[Path, ...], scan: Path, count: int) -> Table:
    """Read what `find_table` found, for a scan of `count` volumes."""
    if len(paths) == 1:
        entries = _entries(paths[0], 4, "x, y, z and b")
        if (entries[:, 0] > 10 * np.nanmax(entries[:, 1:], initial=1)).sum() >= 6:
            cause = "the gradient table has its b-values first"
            raise Refusal(
                paths[0], cause, "MRtrix's order is x, y, z, b; or give --bval and --bvec"
            )
        table = Table(entries[:, 3], entries[:, :3], "world", paths)
    else:
        bvals = np.concatenate(list(read_numbers(paths[0]).values()))
        table = Table(bvals, _entries(paths[1], 3, "x, y and z"), "fsl", paths)
    if not count == len(table.bvals) == len(table.vectors):
        counts = f"{count} volumes, {len(table.bvals)} b-values and {len(table.vectors)} directions"
        raise Refusal(scan, f"the scan has {counts}", "give the gradient table of this series")
    return table


def read_numbers(path: Path) -> dict[int, list[float]]:
    """The numbers of a text file by line, less comments, empty lines and leading titles."""
    text = _read_text(path).translate(TYPOGRAPHY)
    lines = [line.partition("#")[0].strip() for line in text.splitlines()]
    rows: dict[int, list[float]] = {}
    decimal_commas = _has_decimal_commas(lines)
    for number, line in enumerate(lines, start=1):
        words = re.findall(r"[^\s,;]+", line.replace(",", ".") if decimal_commas else line)
        words = ["nan" if word.lower() in MISSING else word for word in words]
        if not words or not (rows or any(map(NUMBER.fullmatch, words))):
            continue
        for place, word in enumerate(words, start=1):
            if not NUMBER.fullmatch(word):
                cause = f"item {place} on line {number} of the gradient table is not a number"
                raise Refusal(path, cause, "correct it, or start the line with #")
        rows[number] = [float(word) for word in words]
    if not rows:
        raise Refusal(path, "the gradient table holds no numbers", "export it again")
    return rows


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise Refusal(path, "there is no such gradient table", "check the path")
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise Refusal(path, "the gradient table is over the limit of 1 MiB", "check the path")
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise Refusal(path, "the gradient table is not UTF-8 text", "save it as UTF-8") from error


def _has_decimal_commas(lines: list[str]) -> bool:
    """Whether commas stand only inside numbers, with something else between the numbers."""
    rows = [re.findall(r"[^\s;]+", line) for line in lines if re.match(r"[-+]?\d", line)]
    number = re.compile(r"[-+]?\d+(,\d+)?(e[-+]?\d+)?|nan", re.IGNORECASE)
    return any(len(row) > 1 for row in rows) and all(
        number.fullmatch(word) for row in rows for word in row
    )


def _entries(path: Path, width: int, meaning: str) -> np.ndarray:
    """[n, width], whether the file has a line for each volume or a line for each component."""
    rows = read_numbers(path)
    if len(rows) > 1 and next(iter(rows.values())) == [len(rows) - 1]:  # a leading count
        del rows[min(rows)]
    first = min(rows)
    for line, row in rows.items():
        if len(row) != len(rows[first]):
            cause = (
                f"line {line} of the gradient table has {len(row)} numbers,"
                f" but line {first} has {len(rows[first])}"
            )
            raise Refusal(path, cause, "complete the table")
    table = np.array(list(rows.values()))
    if width not in table.shape:
        cause = f"the gradient table has {len(table)} lines of {table.shape[1]} numbers"
        raise Refusal(path, cause, f"it needs {meaning} for each volume")
    return table.T if len(table) == width else table
