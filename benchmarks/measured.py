"""measured.tsv and labels.nii.gz against the reference pipeline, on every real series.

python -m benchmarks.measured
"""

import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, shared_tool, table
from connectome_runtime import Pipeline

score = shared_tool("score")
SCANS = {row["scan"]: row for row in score.manifest()}


def agreement(name: str, matrix: Path) -> tuple[float, float, float, float]:
    """r and skill of a matrix, Dice of the labels beside it, and the population mean's r.

    Edges of regions that are missing from the scan are left out of all of them.
    """
    folder, found = SHARED / "scans" / name / "reference", score.edges(matrix)
    known = np.isfinite(found)
    reference = score.edges(folder / "connectome.tsv")[known]
    mean = score.population_mean(SCANS[name]["person"])[known]
    return (
        score.correlation(found[known], reference),
        score.skill(found[known], reference, mean),
        score.dice(matrix.with_name("labels.nii.gz"), folder),
        score.correlation(mean, reference),
    )


def main() -> None:
    pipeline, rows = Pipeline(device="cpu"), {"accuracy": [], "hard": [], "partial": []}
    with tempfile.TemporaryDirectory() as scratch:
        for name, scan in SCANS.items():
            if scan["use"] in rows:
                out = Path(scratch, name)
                result = pipeline.run(SHARED / "scans" / name / "dwi.nii.gz", out)
                failed = result.status == "fail"
                found = ["-"] * 4 if failed else agreement(name, out / "measured.tsv")
                rows[scan["use"]].append((name, scan["use"], result.status, *found))
    means = np.mean([row[3:] for row in rows["accuracy"]], axis=0)
    table(
        ("Scan", "Use", "QC", "r", "Skill", "Dice", "Population mean's r"),
        [*rows["accuracy"], ("Mean", "accuracy", "", *means), *rows["hard"], *rows["partial"]],
    )


if __name__ == "__main__":
    main()
