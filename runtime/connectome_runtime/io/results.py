"""A result folder: its record, and replacing its files without touching anyone else's.

The record lists the files that a run wrote. Only those are ever replaced or removed.
"""

import json
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from connectome_runtime.errors import InputError
from connectome_runtime.findings import Finding, Severity
from connectome_runtime.io.atomic import write_text
from connectome_runtime.io.refusal import Refusal

FORMAT_VERSION = 1
RECORD = "result.json"
MAIN_OUTPUT = "connectome.tsv"  # the first file to go, and the last to come
INTERRUPTED = Finding(
    "interrupted", Severity.FAIL, "the run stopped while it was writing", "run the scan again"
)

Record = dict[str, Any]


def read_record(path: Path) -> Record:
    """The record of a result folder, or a record file."""
    path = Path(path) / RECORD if Path(path).is_dir() else Path(path)
    try:
        record = json.loads(path.read_text(encoding="utf-8-sig"))
        is_newer = record["format_version"] > FORMAT_VERSION
        if not is_newer and record["qc"]["status"] not in ("pass", "warn", "fail"):
            raise ValueError("unknown status")
    except (ValueError, KeyError, TypeError) as error:
        raise Refusal(path, "this is not a record of connectome-run", "move it away") from error
    if is_newer:
        cause = f"the result has format {record['format_version']}, newer than {FORMAT_VERSION}"
        raise Refusal(path, cause, "upgrade connectome-edge")
    return record


def is_current(record: Record, fingerprint: Record) -> bool:
    """Whether a record comes from the inputs, options and versions of `Pipeline.fingerprint`."""
    return all(record.get(key) == value for key, value in fingerprint.items())


def as_finding(error: Exception) -> Finding:
    """An error in words that hold no path."""
    if isinstance(error, Refusal):
        return Finding("refused", Severity.FAIL, error.cause, error.remedy)
    if isinstance(error, InputError):
        cause, _, remedy = str(error).partition("; ")
        return Finding("refused", Severity.FAIL, cause, remedy or "correct the input")
    reason = error.strerror if isinstance(error, OSError) else type(error).__name__
    return Finding("error", Severity.FAIL, f"the run stopped: {reason}", "run the scan again")


def failure_record(finding: Finding) -> Record:
    """The record of a scan that was never measured."""
    qc = {"status": "fail", "findings": [asdict(finding)], "missing_regions": [], "metrics": {}}
    return {"format_version": FORMAT_VERSION, "qc": qc}


def write_record(
    folder: Path, record: Mapping[str, Any], outputs: Iterable[str], name: str = RECORD
) -> None:
    text = json.dumps(
        {**record, "outputs": sorted(set(outputs) - {name})}, indent=2, allow_nan=False
    )
    write_text(folder / name, text + "\n")


@contextmanager
def publishing(folder: Path, record: str = RECORD) -> Iterator[Path]:
    """An empty folder to fill with files and their record, which then replace the earlier result.

    Whenever the process dies, the record in `folder` is either true of the files beside it or says
    that the run was interrupted. If the disk fills up, no result is left at all.
    """
    earlier = _earlier_outputs(folder, record)
    staging = folder / f".{record}.partial"
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir(parents=True)
        yield staging
        names = {path.name for path in staging.iterdir()} - {record}
        if taken := sorted(_present(folder, {*names, MAIN_OUTPUT}) - earlier):
            cause = "this file is not from an earlier run, and the result would overwrite it"
            raise Refusal(folder / taken[0], cause, "move it, or choose another folder with -o")
        write_record(folder, failure_record(INTERRUPTED), earlier | names, record)
        _remove(folder, earlier)
        earlier = names
        for name in [*sorted(names, key=lambda name: name == MAIN_OUTPUT), record]:
            (staging / name).replace(folder / name)
    except (OSError, InputError):
        with suppress(OSError):
            _remove(folder, earlier)
            (folder / record).unlink()
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _earlier_outputs(folder: Path, record: str) -> set[str]:
    if folder.exists() and not folder.is_dir():
        raise Refusal(folder, "the output folder is a file", "choose another with -o")
    if not (folder / record).exists():
        return set()
    return _present(folder, read_record(folder / record).get("outputs", ()))


def _present(folder: Path, names: Iterable[str]) -> set[str]:
    return {path.name for path in folder.iterdir()}.intersection(names)


def _remove(folder: Path, names: set[str]) -> None:
    for name in sorted(names, key=lambda name: name != MAIN_OUTPUT):
        (folder / name).unlink(missing_ok=True)
