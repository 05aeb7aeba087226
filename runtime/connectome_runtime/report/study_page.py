"""The report of a study."""

from dataclasses import astuple
from typing import Any

import numpy as np

from connectome_runtime.analysis.comparison import Correction
from connectome_runtime.analysis.edge_table import edge_columns, strongest_first
from connectome_runtime.analysis.edges import to_matrix
from connectome_runtime.analysis.study import Contrast, Study
from connectome_runtime.report import figures
from connectome_runtime.report.page import render_page

LISTED_EDGES = 15
CHORDS = 300
CORRECTIONS = {
    Correction.FDR: "false discovery rate",
    Correction.FWE: "family-wise error rate, by the largest t",
    Correction.NBS: "network-based statistic",
    Correction.NONE: "none",
}
_HEADINGS = {
    "region_1": "Region",
    "region_2": "Region",
    "mean_reference": "Mean of {0}",
    "mean_group": "Mean of {1}",
    "difference": "Difference",
    "t": "t",
    "p": "p",
    "p_corrected": "Corrected p",
    "t_measured": "t, measured",
    "holds_in_measured": "Holds",
}


def render_study(study: Study) -> str:
    """One self-contained page."""
    cohort = study.cohort
    sizes = cohort.sizes()
    scatter = None
    if study.embedding is not None:
        colours = cohort.groups if len(sizes) > 1 or not study.reliability else cohort.people
        scatter = figures.scatter(study.embedding, colours.tolist(), cohort.names.tolist())
    retest = next(iter(study.reliability.values()), None)
    return render_page(
        "study.html",
        "Connectome study",
        study=study,
        people=len(set(cohort.people)),
        groups=[
            (name, size, (cohort.groups == name).sum()) for name, size in sizes.items() if name
        ],
        correction=CORRECTIONS[study.plan.testing.correction],
        contrasts=[_contrast(contrast, cohort.regions) for contrast in study.contrasts],
        chords=CHORDS,
        scores=_scores(study),
        scatter=scatter,
        retest=[
            (kind, r.people, r.scans, r.common.sum(), r.mean_icc, r.identified)
            for kind, r in study.reliability.items()
        ],
        icc=retest
        and figures.matrix(to_matrix(np.maximum(retest.icc, 0)), log=False, unit="ICC", top=1),
    )


def _contrast(contrast: Contrast, regions: list[str]) -> dict[str, Any]:
    main = contrast.main
    columns = {k: v for k, v in edge_columns(contrast, regions).items() if k in _HEADINGS}
    listed = strongest_first(contrast)[:LISTED_EDGES]
    changes = []
    for name, sign, colour in (
        ("Increased", 1, figures.INCREASE),
        ("Decreased", -1, figures.DECREASE),
    ):
        chosen = main.significant & (sign * main.t > 0)
        weights = to_matrix(np.where(chosen, main.difference, 0))
        changes.append(
            (name, chosen.sum(), figures.chord(weights, regions, colour=colour, limit=CHORDS))
        )
    return {
        "main": main,
        "changes": changes,
        "t": figures.matrix(to_matrix(main.t), log=False, unit="t"),
        "agreement": _agreement(contrast),
        "header": [_HEADINGS[name].format(main.reference, main.group) for name in columns],
        "rows": list(zip(*(column[listed].tolist() for column in columns.values()), strict=True)),
    }


def _agreement(contrast: Contrast) -> list[tuple[str, object]]:
    main, measured = contrast.main, contrast.measured
    rows: list[tuple[str, object]] = [
        ("Edges tested", main.tested.sum()),
        ("Not tested: absent, constant or missing", (~main.tested).sum()),
        ("Significant", main.significant.sum()),
    ]
    if measured is not None:
        both = main.tested & measured.tested
        correlation = np.corrcoef(main.t[both], measured.t[both])[0, 1] if both.sum() > 2 else None
        rows += [
            (
                "Of these, holding in the measured matrices",
                (main.significant & contrast.holds).sum(),
            ),
            ("Significant in the measured matrices", measured.significant.sum()),
            ("Correlation of generated and measured t", correlation),
        ]
    return rows


def _scores(study: Study) -> list[tuple[object, ...]]:
    rows: list[tuple[object, ...]] = []
    for kind, result in study.classification.items():
        interval = "{:.2f} to {:.2f}".format(*result.recall_interval)
        verdict = "yes" if result.above_chance else "no"
        rows.append((f"Logistic regression, {kind}", *astuple(result.scores), interval, verdict))
    if rows:
        rows.append(("Always the largest group", *astuple(result.majority), None, None))
    return rows
