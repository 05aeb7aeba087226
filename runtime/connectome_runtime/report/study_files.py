"""A study's folder: the report, its tables, and a record of how it was made."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, astuple
from importlib.metadata import version
from pathlib import Path

import numpy as np

from connectome_runtime.analysis.edge_table import edge_columns, strongest_first
from connectome_runtime.analysis.edges import ends
from connectome_runtime.analysis.study import Study
from connectome_runtime.errors import InputError
from connectome_runtime.io.atomic import write_text
from connectome_runtime.io.tables import format_table
from connectome_runtime.report.study_page import render_study

FORMAT_VERSION = 1
RECORD, REPORT = "study.json", "report.html"
FILES = (REPORT, "edges.tsv", "classification.tsv", "reliability.tsv", "scans.tsv")

Rows = Iterator[Sequence[object]]


def check_destination(folder: Path) -> list[str]:
    """The files of an earlier study in `folder`. Refuses to replace a file that is not one."""
    earlier = []
    if (folder / RECORD).exists():
        try:
            record = json.loads((folder / RECORD).read_text(encoding="utf-8-sig"))
            newer, earlier = record["format_version"] > FORMAT_VERSION, list(record["outputs"])
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{folder / RECORD} is not a study's; choose another -o") from error
        if newer:
            raise InputError(f"{folder} holds a study by a newer release; choose another -o")
    for name in FILES:
        if name not in earlier and (folder / name).exists():
            raise InputError(f"{folder / name} is not from an earlier study; choose another -o")
    return [name for name in FILES if name in earlier]


def write_study(study: Study, folder: Path) -> Path:
    """Write the study, replacing an earlier one and nothing else. Returns the report's path."""
    earlier = check_destination(folder)
    texts = {"scans.tsv": format_table(None, _scans(study))}
    if study.contrasts:
        texts["edges.tsv"] = format_table(None, _edges(study))
    if study.classification:
        texts["classification.tsv"] = format_table(None, _classification(study))
    if study.reliability:
        texts["reliability.tsv"] = format_table(None, _reliability(study))
    texts[REPORT] = render_study(study)
    record = {
        "format_version": FORMAT_VERSION,
        "version": version("connectome-edge"),
        "matrices": study.cohort.description,
        "covariates": study.cohort.readings,
        **asdict(study.plan),
        "significant": {c.main.title: int(c.main.significant.sum()) for c in study.contrasts},
        "notes": study.notes,
        "warnings": study.warnings,
        "outputs": sorted(texts),
    }
    # In this order a kill leaves no file of two different studies, and none that is unlisted.
    for name in earlier:
        (folder / name).unlink(missing_ok=True)
    write_text(folder / RECORD, json.dumps(record, indent=2) + "\n")
    for name, text in texts.items():
        write_text(folder / name, text)
    return folder / REPORT


def _edges(study: Study) -> Rows:
    for index, contrast in enumerate(study.contrasts):
        columns, order = edge_columns(contrast, study.cohort.regions), strongest_first(contrast)
        if index == 0:
            yield ("reference", "group", *columns)
        for row in zip(*(column[order].tolist() for column in columns.values()), strict=True):
            yield (contrast.main.reference, contrast.main.group, *row)


def _classification(study: Study) -> Rows:
    yield ("matrices", "accuracy", "precision", "recall", "f1", "recall_low", "recall_high")
    for kind, result in study.classification.items():
        yield (kind, *astuple(result.scores), *result.recall_interval)
    yield ("majority baseline", *astuple(result.majority), None, None)


def _reliability(study: Study) -> Rows:
    first, *others = study.reliability.values()
    yield ("region_1", "region_2", "in_most_scans", "icc", *["icc_measured"] * len(others))
    names = np.array(study.cohort.regions, dtype=object)[ends(len(first.icc))]
    columns = (np.where(first.common, "yes", "no"), first.icc, *(other.icc for other in others))
    yield from zip(*names, *(column.tolist() for column in columns), strict=True)


def _scans(study: Study) -> Rows:
    cohort = study.cohort
    yield ("scan", "person", "group", "missing_edges", "tsne_1", "tsne_2", "left_out_because")
    points = np.full((len(cohort.names), 2), np.nan) if study.embedding is None else study.embedding
    missing = np.isnan(cohort.edges).sum(1)
    for row in zip(cohort.names, cohort.people, cohort.groups, missing, *points.T, strict=True):
        yield (*row, None)
    for name, reason in cohort.left_out:
        yield (name, *[None] * 5, reason)
