"""A result's optional report, and the result of a scan that gave none."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from connectome_runtime.findings import Finding
from connectome_runtime.io.results import Record, failure_record, publishing, write_record
from connectome_runtime.options import Options


def write_failure(
    folder: Path,
    finding: Finding,
    options: Options | None = None,
    source: Mapping[str, Any] | None = None,
) -> None:
    """Replace the result in a folder with the record of why there is none."""
    record = failure_record(finding) | {"source": dict(source or {})}
    with publishing(folder) as staging:
        write_record(staging, record, ())
        if options and options.report:
            add_report(staging, record)


def add_report(staging: Path, record: Record) -> None:
    """Add report.html to a staged result. It is made from the files, the record among them."""
    from connectome_runtime.report.scan_page import write_report

    write_report(staging)
    write_record(staging, record, (path.name for path in staging.iterdir()))
