"""The report of one scan, made from its result folder alone."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from markupsafe import Markup

from connectome_runtime.io.atomic import write_text
from connectome_runtime.io.results import Record, read_record
from connectome_runtime.report import figures
from connectome_runtime.report.network_measures import MEAN_DEGREE, Measures, measure_network
from connectome_runtime.report.page import render_page

REPORT = "report.html"
CHORDS = 200

_METRICS = {
    "slab_mm": "Narrowest field of view (mm)",
    "affine_fit": "Affine fit (r)",
    "dropped_share": "Share of slices dropped",
    "brain_ml": "Brain volume (ml)",
    "registration_fit": "Registration fit (r)",
    "folding": "Share of the warp that folds",
    "motion_mean_mm": "Mean motion (mm)",
    "motion_max_mm": "Largest motion (mm)",
    "dropped_slices": "Dropped slices",
    "snr": "Signal to noise",
    "condition_number": "Condition number of the directions",
    "fa_median": "Median FA",
    "md_median": "Median MD (µm²/ms)",
}
_MEASURES = {
    "regions": "Regions",
    "density": "Density",
    "mean_strength": "Mean strength (mm³)",
    "clustering": "Clustering coefficient*",
    "path_length": "Characteristic path length*",
    "efficiency": "Global efficiency*",
    "modularity": "Modularity (Louvain)*",
    "components": "Connected components*",
}


@dataclass(frozen=True)
class _Network:
    title: str
    matrix: Markup
    chord: Markup
    measures: Measures
    hubs: list[str]


def write_report(folder: Path) -> Path:
    """Write report.html into a result folder, whether its scan passed, failed or was refused."""
    write_text(folder / REPORT, scan_page(folder))
    return folder / REPORT


def scan_page(folder: Path) -> str:
    record, picture = read_record(folder), folder / "qc.png"
    networks = list(_networks(folder, record))
    source = record.get("source") or {}
    name = "simulated scan" if source.get("simulated") else source.get("scan")
    return render_page(
        "scan.html",
        f"Connectome report: {name}" if name else "Connectome report",
        record=record,
        source=source,
        picture=picture.read_bytes() if picture.exists() else None,
        metrics=[
            (_METRICS.get(key, key.replace("_", " ").capitalize()), value)
            for key, value in record["qc"]["metrics"].items()
        ],
        networks=networks,
        measures=[
            (title, *(getattr(network.measures, key) for network in networks))
            for key, title in _MEASURES.items()
        ],
        provenance=list(_provenance(record)),
        chords=CHORDS,
        mean_degree=MEAN_DEGREE,
    )


def _networks(folder: Path, record: Record) -> Iterator[_Network]:
    for title, file in (("Generated", "connectome.tsv"), ("Measured", "measured.tsv")):
        if (folder / file).exists():
            from connectome_runtime.imaging.atlas import aal90

            own = title == "Measured" and "atlas" in record
            names = record["atlas"]["regions"] if own else aal90().names
            yield _network(title, np.loadtxt(folder / file, ndmin=2), names)


def _network(title: str, weights: np.ndarray, names: Sequence[str]) -> _Network:
    hubs = np.argsort(-np.nansum(weights, axis=1), kind="stable")[:5]
    return _Network(
        title,
        figures.matrix(weights, unit="mm³"),
        figures.chord(weights, names, limit=CHORDS),
        measure_network(weights),
        [names[region] for region in hubs],
    )


def _provenance(record: Record) -> Iterator[tuple[str, list[str]]]:
    for key in ("source", "input", "options", "device", "seconds", "versions", "hashes"):
        value = record.get(key)
        if isinstance(value, Mapping) and value:
            given = {name: each for name, each in value.items() if each is not None}
            yield key.capitalize(), [f"{name}: {_shown(each)}" for name, each in given.items()]
        elif value:
            yield key.capitalize(), [_shown(value)]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " \N{MULTIPLICATION SIGN} ".join(map(_shown, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
