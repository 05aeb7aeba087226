"""The group level: each scan's quality beside the cohort's, with the outliers first."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from connectome_runtime.cohort.dataset import BidsScan
from connectome_runtime.cohort.derivatives import record_path
from connectome_runtime.errors import InputError
from connectome_runtime.io.results import Record, read_record
from connectome_runtime.io.scans import file_hash

OUTLIER_SCORE = 3.5
FEWEST_SCANS = 5  # with fewer, nothing is called an outlier


@dataclass(frozen=True)
class Metric:
    title: str
    worse: int  # 1 if high values are bad, -1 if low ones are, 0 if both
    least_spread: float  # so that in a uniform cohort a trifle is no outlier


METRICS = {
    "likeness": Metric("Likeness to cohort (r)", -1, 0.01),
    "density": Metric("Density", 0, 0.01),
    "registration_fit": Metric("Registration fit (r)", -1, 0.01),
    "motion_mean_mm": Metric("Mean motion (mm)", 1, 0.15),
    "dropped_slices": Metric("Dropped slices", 1, 1),
    "snr": Metric("SNR", -1, 1),
    "brain_ml": Metric("Brain (ml)", 0, 50),
    "fa_median": Metric("Median FA", 0, 0.005),
    "md_median": Metric("Median MD (µm²/ms)", 0, 0.01),
    "missing_regions": Metric("Missing regions", 1, 0.25),
}


@dataclass
class Row:
    scan: BidsScan
    status: str  # pass, warn, fail, absent (not processed) or stale (its input has changed since)
    findings: list[dict[str, str]] = field(default_factory=list)
    report: Path | None = None  # relative to the derivatives
    values: dict[str, float] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)  # robust z, positive when worse

    @property
    def usable(self) -> bool:
        return self.status in ("pass", "warn")

    @property
    def score(self) -> float | None:
        return max(self.scores.values(), default=None)

    @property
    def outlying(self) -> list[str]:
        return [name for name, score in self.scores.items() if score > OUTLIER_SCORE]


def review_cohort(scans: Sequence[BidsScan], output: Path) -> list[Row]:
    """Failed scans first, then outliers, then those with no current result, then the rest."""
    rows: list[Row] = []
    edges = {}
    for scan in scans:
        row, measured = _read(scan, Path(output))
        if measured is not None:
            edges[len(rows)] = measured
        rows.append(row)
    if all(row.status == "absent" for row in rows):
        raise InputError(f"{output} holds no results of these scans; run the participant level")
    for size in {len(values) for values in edges.values()}:  # one for each atlas
        alike = [index for index, values in edges.items() if len(values) == size]
        _compare([rows[index] for index in alike], np.array([edges[index] for index in alike]))
    for name, metric in METRICS.items():
        _score([row for row in rows if row.usable and name in row.values], name, metric)
    return sorted(
        rows,
        key=lambda row: (row.status != "fail", not row.outlying, row.usable, -(row.score or 0)),
    )


def _read(scan: BidsScan, output: Path) -> tuple[Row, np.ndarray | None]:
    path = record_path(output, scan)
    if not path.exists():
        return Row(scan, "absent"), None
    record = read_record(path)
    qc, files = record["qc"], record.get("files", {})
    row = Row(scan, "stale" if _is_stale(scan, record, path) else qc["status"])
    row.findings = [finding for finding in qc["findings"] if finding["severity"] != "note"]
    row.report = scan.folder / files["report.html"] if "report.html" in files else None
    row.values = {name: value for name, value in qc["metrics"].items() if value is not None}
    if not row.usable:
        return row, None
    row.values["missing_regions"] = len(qc["missing_regions"])
    if "measured.tsv" not in files:
        return row, None
    try:
        weights = np.loadtxt(path.with_name(files["measured.tsv"]), np.float32)
    except (OSError, ValueError):
        return Row(scan, "stale"), None
    return row, weights[np.triu_indices(len(weights), 1)]


def _is_stale(scan: BidsScan, record: Record, path: Path) -> bool:
    """Whether an input has changed. A scan that is older than its result is not read to see."""
    inputs = {"scan": scan.path, "bval": scan.bval, "bvec": scan.bvec}
    return any(
        file is not None
        and file.exists()
        and role in record.get("hashes", {})
        and (role != "scan" or file.stat().st_ctime > path.stat().st_mtime)
        and file_hash(file) != record["hashes"][role]
        for role, file in inputs.items()
    )


def _compare(rows: list[Row], edges: np.ndarray) -> None:
    """Each scan's density, and how its log weights correlate with the mean of the others'."""
    logs = np.log1p(edges)
    total, count = np.nansum(logs, axis=0, dtype=float), np.isfinite(logs).sum(axis=0)
    for row, own in zip(rows, logs, strict=True):
        known = np.isfinite(own)
        if known.any():
            row.values["density"] = float(np.mean(own[known] > 0))
        shared = known & (count > 1)
        others = (total - own)[shared] / (count[shared] - 1)
        if shared.any() and np.ptp(others) > 0 and np.ptp(own[shared]) > 0:
            row.values["likeness"] = float(np.corrcoef(own[shared], others)[0, 1])


def _score(rows: list[Row], name: str, metric: Metric) -> None:
    if len(rows) < FEWEST_SCANS:
        return
    values = np.array([row.values[name] for row in rows], float)
    offsets = values - np.median(values)
    scores = offsets / max(1.4826 * np.median(np.abs(offsets)), metric.least_spread)
    for row, score in zip(rows, scores.tolist(), strict=True):
        row.scores[name] = max(score * metric.worse if metric.worse else abs(score), 0.0) + 0.0
