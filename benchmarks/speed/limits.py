"""The ends of connectome-run's range: --help, the very first run, and a scan of HCP's size."""

import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import nibabel as nib
import numpy as np
from isal import igzip

from benchmarks.common import command, peak_and_seconds, seconds
from connectome_runtime.imaging.sampling import cropped
from connectome_runtime.io.layout import Layout
from connectome_runtime.simulation.demo import demo_head
from connectome_runtime.simulation.scanner import Protocol, acquire

Row = tuple[str, str, str]
HCP_SHAPE, HCP_MM = (145, 174, 145), 1.25
HCP_BLOCK = [0, *[1000, 2000, 3000] * 5]  # 18 of these make its 288 volumes


def rows() -> Iterator[Row]:
    lines = command("connectome-run", "--help"), [sys.executable, "-c", "import click"]
    ours, bare = np.median([[peak_and_seconds(line)[1] for line in lines] for _ in range(9)], 0)
    yield "--help", f"{ours:.3f} s ({ours / bare:.1f}x)", f"Python and click: {bare:.3f} s"
    with tempfile.TemporaryDirectory() as folder:
        out = Path(folder, "out")
        empty_cache = {**os.environ, "NUMBA_CACHE_DIR": folder}
        peak, first = peak_and_seconds(command("connectome-run", "--demo", "-o", out), empty_cache)
        yield "The first run, which compiles", f"{first:.1f} s; {peak:.0f} MB", ""
        for blocks in (9, 18):
            path = _write_large(Path(folder), blocks)
            peak, whole = peak_and_seconds(command("connectome-run", path, "-o", out))
            unpack = seconds(lambda path=path: _unpack(path), 1, warm_up=False)
            yield (
                f"Simulated 145 x 174 x 145 x {blocks * len(HCP_BLOCK)} float32, cold command",
                f"{whole:.1f} s; {peak:.0f} MB",
                f"decompressing its {path.stat().st_size / 1e9:.1f} GB once: {unpack:.1f} s",
            )


def _unpack(path: Path) -> None:
    with igzip.open(path) as file:
        while file.read(1 << 22):
            pass


def _write_large(folder: Path, blocks: int) -> Path:
    """A three-shell series. To save time, each shell repeats fifteen simulated directions."""
    rng = np.random.default_rng(0)
    grid, tensors, mask = demo_head(HCP_MM, rng)
    box = tuple(slice(0, length) for length in HCP_SHAPE)
    layout, head = Layout.of(cropped(grid, box)), (cropped(grid, box), tensors[box], mask[box])
    shells = {b: acquire(*head, Protocol(15, b), rng).content for b in (1000, 2000, 3000)}
    order = [
        (shells[b or 1000], 1 + (5 * block + (place - 1) // 3) % 15 if b else 0)
        for block in range(blocks)
        for place, b in enumerate(HCP_BLOCK)
    ]
    header = nib.Nifti1Header()
    header.set_data_shape((*layout.shape, len(order)))
    header.set_sform(layout.affine, "scanner")
    header.set_data_offset(header.single_vox_offset)
    with igzip.open(folder / "dwi.nii.gz", "wb", compresslevel=1) as file:
        header.write_to(file)
        for series, index in order:
            file.write(layout.to_stored(series.volumes[index]).tobytes("F"))
    np.savetxt(folder / "dwi.bval", [[series.bvals[index] for series, index in order]])
    directions = np.array([series.directions[index] for series, index in order])
    np.savetxt(folder / "dwi.bvec", (directions @ layout.fsl_frame).T)
    return folder / "dwi.nii.gz"
