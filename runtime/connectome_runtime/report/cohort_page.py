"""The table and the page of a cohort's quality control."""

import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from connectome_runtime.cohort.group import FEWEST_SCANS, METRICS, OUTLIER_SCORE, Row
from connectome_runtime.io.atomic import write_text
from connectome_runtime.io.tables import format_table
from connectome_runtime.report.page import render_page


def write_review(rows: Sequence[Row], output: Path) -> Path:
    """Write group_qc.tsv and group_qc.html, and return the page's path."""
    header = ["scan", "participant_id", "status", "outlier_score", "outlier_in", *METRICS]
    cells = [
        [
            *(row.scan.stem, row.scan.folder.parts[0], row.status, row.score),
            " ".join(row.outlying) or None,
            *(row.values.get(name) for name in METRICS),
            " ".join(finding["code"] for finding in row.findings) or None,
        ]
        for row in rows
    ]
    write_text(output / "group_qc.tsv", format_table([*header, "findings"], cells))
    write_text(output / "group_qc.html", cohort_page(rows))
    return output / "group_qc.html"


def cohort_page(rows: Sequence[Row]) -> str:
    values = {
        name: [row.values[name] for row in rows if row.usable and name in row.values]
        for name in METRICS
    }
    return render_page(
        "cohort.html",
        "Cohort quality control",
        rows=rows,
        counts=Counter(row.status for row in rows),
        metrics=METRICS,
        medians={name: statistics.median(column) for name, column in values.items() if column},
        threshold=OUTLIER_SCORE,
        fewest=FEWEST_SCANS,
    )
