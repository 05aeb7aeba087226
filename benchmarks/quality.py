"""The quality metrics of every real scan, and of each spoiled on purpose: how the limits were set.

python -m benchmarks.quality
"""

import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, shared_tool, table
from connectome_runtime import Options, Pipeline, Result, read_scan
from connectome_runtime.io.scans import StoredScan
from connectome_runtime.scan import Grid

SPOILED = ("philips_vu", "siemens_b13", "toshiba_all20", "canon61_sag", "ds000114_sub01")


def real_scans(scratch: Path) -> Iterator[tuple[str, str, StoredScan]]:
    for row in shared_tool("score").manifest():
        name, folder = row["scan"], SHARED / "scans" / row["scan"]
        if (folder / "dwi.nii.gz").exists():
            yield row["use"], name, read_scan(folder / "dwi.nii.gz")
            shared_tool("degrade").degrade(folder, scratch)
            yield f"{row['use']}, degraded", name, read_scan(scratch / "dwi.nii.gz")
        elif row["use"] == "tensor":
            yield "maps", name, read_scan(folder / "tensor.nii.gz", Options(tensor_order="fsl"))
        else:
            yield "maps", name, read_scan(folder / "fa.nii.gz")


def spoiled(scan: StoredScan) -> Iterator[tuple[str, StoredScan]]:
    series, frame = scan.content, scan.frame
    for name, signs in (("upside down", [1, 1, -1]), ("back to front", [1, -1, 1])):
        grid = Grid(scan.grid.shape, np.diag([*signs, 1]) @ scan.grid.affine)
        content = replace(series, directions=series.directions * signs)
        yield (
            f"header {name}",
            replace(scan, grid=grid, content=content, frame=np.diag(signs) @ frame),
        )
    written, shuffled = series.directions @ frame, series.directions.copy()
    shuffled[series.weighted] = np.random.default_rng(0).permutation(shuffled[series.weighted])
    for name, directions in (
        ("table with y flipped", written * [1, -1, 1] @ frame.T),
        ("table with x and y swapped", written[:, [1, 0, 2]] @ frame.T),
        ("table shuffled", shuffled),
    ):
        yield name, replace(scan, content=replace(series, directions=directions))


def outcome(result: Result) -> str:
    if result.verdict.failures:
        return f"fail ({result.verdict.failures[0].code})"
    return "missing regions" if result.missing_regions else result.status


def main() -> None:
    pipeline, groups = Pipeline(), {}
    with tempfile.TemporaryDirectory() as scratch:
        for group, name, scan in real_scans(Path(scratch)):
            for case, given in [(group, scan), *(spoiled(scan) if name in SPOILED else ())]:
                result = pipeline.process(given)
                groups.setdefault((case, given is scan), []).append(
                    (outcome(result), result.metrics)
                )

    def span(found: list, metric: str) -> str:
        values = [metrics[metric] for _, metrics in found if metric in metrics]
        return " to ".join(f"{round(x, 2):g}" for x in sorted({min(values), max(values)}))

    table(
        ("Scans", "Outcomes", "affine_fit", "fibre_coherence"),
        (
            (
                case,
                ", ".join(f"{n} {kind}" for kind, n in Counter(o for o, _ in found).items()),
                span(found, "affine_fit"),
                span(found, "fibre_coherence"),
            )
            for (case, _), found in sorted(groups.items(), key=lambda item: not item[0][1])
        ),
    )
    real = [entry for (_, is_real), found in groups.items() if is_real for entry in found]
    names = dict.fromkeys(name for _, metrics in real for name in metrics)
    table(("Metric", "Real scans"), ((name, span(real, name)) for name in names))


if __name__ == "__main__":
    main()
