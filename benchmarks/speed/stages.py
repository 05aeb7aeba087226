"""Each stage of a warm run on philips_blr, beside the least that its main work could take.

The floors come from three rates measured here: ISA-L's decompression, a plain memory copy, and
trilinear interpolation at points in storage order.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from isal import igzip

from benchmarks.common import SHARED, seconds
from connectome_runtime import Pipeline, read_scan
from connectome_runtime.imaging import motion, registration
from connectome_runtime.imaging.measure import Settings
from connectome_runtime.imaging.sampling import resample

SCAN = SHARED / "scans" / "philips_blr" / "dwi.nii.gz"
MOTION_ITERATIONS = 5  # about the fewest that a volume takes


def rows() -> Iterator[tuple[str, str, str]]:
    pipeline, scan, packed = Pipeline(device="cpu"), read_scan(SCAN), SCAN.read_bytes()
    with tempfile.TemporaryDirectory() as out:
        runs = [pipeline.run(SCAN, Path(out)) for _ in range(8)][1:]
    found, volumes = runs[0].measurement, np.array(list(scan.content.volumes))
    spare, grid, count = volumes.copy(), found.tissue.grid, len(volumes)
    one_sample = seconds(lambda: resample(found.tissue.fa, grid, grid), 9) / found.tissue.fa.size

    warp_samples = sum(
        2 * level.iterations * found.warp.points[0].size / level.shrink**3
        for level in registration.LEVELS
    )
    tracts, white = found.tracts, np.sum(found.tissue.fa > 0.2) * grid.voxel_volume
    steps = Settings().seeds * np.sum(tracts.weights * tracts.mean_length) / 2 / white
    floors = {
        "read": ("decompression", seconds(lambda: igzip.decompress(packed))),
        "mask": ("one copy of the series", seconds(lambda: np.copyto(spare, volumes))),
        "motion": ("interpolation", one_sample * count * motion.SAMPLES * MOTION_ITERATIONS),
        "tensor": ("interpolation", one_sample * count * found.tissue.mask.sum()),
        "register": ("interpolation", one_sample * warp_samples),
        "track": ("interpolating the counted streamlines' tensors", one_sample * steps * 3),
    }
    for stage in runs[0].seconds:
        floor = "{}: {:.3f} s".format(*floors[stage]) if stage in floors else ""
        yield stage, f"{np.median([run.seconds[stage] for run in runs]):.3f} s", floor
