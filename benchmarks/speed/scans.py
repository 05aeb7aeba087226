"""connectome-run on real scans, beside MRtrix3 and ANTs.

The peer needs mrtrix3 and antspyx; PEER_PYTHON names the Python that has antspyx, if not this one.
"""

import json
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.common import SHARED, command, peak_and_seconds, seconds
from benchmarks.measured import SCANS, agreement
from connectome_runtime import Pipeline

Row = tuple[str, str, str]
TWO_MM = ("philips_blr", "siemens_b15_2mm")
ROUNDS = 3


def rows() -> Iterator[Row]:
    pipeline = Pipeline(device="cpu")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in TWO_MM:
            yield from _beside_quick(pipeline, name, scratch)
        yield _registration(pipeline, TWO_MM[0], scratch)
        yield _spread(pipeline, scratch)


def _scan(name: str) -> Path:
    return SHARED / "scans" / name / "dwi.nii.gz"


def _peer(name: str, out: Path, *options: str) -> float:
    python = os.environ.get("PEER_PYTHON", sys.executable)
    tool = SHARED / "tools" / "make_reference.py"
    return peak_and_seconds([python, tool, _scan(name).parent, out, *options])[1]


def _scores(name: str, matrix: Path) -> str:
    return "r {:.3f}, skill {:.2f}, Dice {:.2f}".format(*agreement(name, matrix))


def _beside_quick(pipeline: Pipeline, name: str, scratch: Path) -> Iterator[Row]:
    out, line = scratch / "ours", command("connectome-run", _scan(name), "-o", scratch / "ours")
    rounds = [
        (
            _peer(name, scratch / "quick", "--quick"),
            seconds(lambda: pipeline.run(_scan(name), out), 5),
            *peak_and_seconds(line),
        )
        for _ in range(ROUNDS)
    ]
    quick, warm, peak, cold = np.median(rounds, axis=0)
    ours = _scores(name, out / "measured.tsv")
    peer = f"Quick: {quick:.1f} s; {_scores(name, scratch / 'quick' / 'connectome.tsv')}"
    yield f"{name}, warm", f"{warm:.2f} s ({quick / warm:.1f}x); {ours}", peer
    yield f"{name}, cold command", f"{cold:.2f} s ({quick / cold:.1f}x); {peak:.0f} MB", "as above"


def _registration(pipeline: Pipeline, name: str, scratch: Path) -> Row:
    whole = _peer(name, scratch / "full")
    ants = json.loads((scratch / "full" / "seconds.json").read_text())["registration"]
    runs = [pipeline.run(_scan(name), scratch / "ours") for _ in range(5)]
    ours = np.median([run.seconds["register"] for run in runs])
    dice = agreement(name, scratch / "ours" / "measured.tsv")[2]
    again = agreement(name, scratch / "full" / "connectome.tsv")[2]
    return (
        f"{name}, registration and labels",
        f"{ours:.3f} s ({ants / ours:.0f}x); Dice {dice:.2f}",
        f"ANTs affine and SyN: {ants:.1f} s of the reference's {whole:.0f} s; Dice {again:.2f}",
    )


def _spread(pipeline: Pipeline, scratch: Path) -> Row:
    names = [name for name, row in SCANS.items() if row["use"] in ("accuracy", "hard")]
    times = []
    for name in names * ROUNDS:
        start = time.perf_counter()
        pipeline.run(_scan(name), scratch / "ours")
        times.append(time.perf_counter() - start)
    median, high = np.percentile(times, [50, 95])
    what = f"{len(names)} whole-brain scans, warm: median; 95th percentile"
    return what, f"{median:.2f} s; {high:.2f} s", "the paper, without preprocessing: 2.5 s"
