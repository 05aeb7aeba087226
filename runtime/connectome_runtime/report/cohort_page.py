"""The page of a cohort's quality control."""

import statistics
from collections import Counter
from collections.abc import Sequence

from connectome_runtime.cohort.group import FEWEST_SCANS, METRICS, OUTLIER_SCORE, Row
from connectome_runtime.report.page import render_page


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
