"""What users expect beside the weights, in other tools' formats.

The writes are plain, for a folder that is being staged.
"""

import re
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.io.graphml import format_graph
from connectome_runtime.io.matrix_text import format_matrix
from connectome_runtime.io.tables import write_table

if TYPE_CHECKING:
    from connectome_runtime.imaging.atlas import Atlas

REGION_COLUMNS = ("index", "name", "x", "y", "z", "volume_mm3", "coverage", "fa", "md")


def blank_missing(matrices: np.ndarray, missing: np.ndarray) -> np.ndarray:
    """NaN on every edge of a missing region. The diagonal holds no edges, and stays zero."""
    edges = (missing[:, None] | missing) & ~np.eye(len(missing), dtype=bool)
    return np.where(edges, np.nan, matrices)


def write_measures(
    folder: Path, measurement: Measurement, atlas: "Atlas", missing: np.ndarray
) -> None:
    """regions.tsv, mean_fa.tsv, mean_length.tsv and, if they were kept, streamlines.tck.

    Tracts that follow the population's directions measure nothing, and are not written.
    """
    tracts, regions = measurement.tracts, measurement.regions
    volume, fa, md = np.where(missing, np.nan, [regions.volume, regions.fa, regions.md])
    columns = [*atlas.centres.round(2).T, volume, regions.coverage, fa, md]
    rows = zip(atlas.names, np.transpose(columns).tolist(), strict=True)
    write_table(
        folder / "regions.tsv",
        REGION_COLUMNS,
        ([index, name, *values] for index, (name, values) in enumerate(rows, 1)),
    )
    if measurement.population_directions:
        return
    for name, values in (("mean_fa", tracts.mean_fa), ("mean_length", tracts.mean_length)):
        _write(folder / f"{name}.tsv", format_matrix(blank_missing(values, missing)))
    if tracts.streamlines is not None:
        write_streamlines(folder / "streamlines.tck", tracts.streamlines)


def write_network(folder: Path, name: str, weights: np.ndarray, atlas: "Atlas") -> None:
    """NAME.node and NAME.edge for BrainNet Viewer, and NAME.graphml. Missing regions are NaN."""
    _write(folder / f"{name}.node", _brainnet_nodes(weights, atlas))
    _write(folder / f"{name}.edge", format_matrix(weights))
    _write(folder / f"{name}.graphml", format_graph(weights, atlas.names, _centres(atlas)))


def write_streamlines(path: Path, streamlines: list[np.ndarray]) -> None:
    """MRtrix's format, whose points are in scanner millimetres, as ours are."""
    from nibabel.streamlines import LazyTractogram, TckFile

    TckFile(LazyTractogram(lambda: iter(streamlines), affine_to_rasmm=np.eye(4))).save(path)


def _brainnet_nodes(weights: np.ndarray, atlas: "Atlas") -> str:
    """Position, colour (1 left, 2 right), size (strength, up to 5) and an ASCII word as label."""
    strength = np.nansum(weights, axis=1)
    sizes = 5 * strength / (strength.max() or 1)
    centres = _centres(atlas).tolist()
    labels = (re.sub(r"[^\w.-]", "_", name, flags=re.ASCII) or "-" for name in atlas.names)
    return "".join(
        f"{x:.2f}\t{y:.2f}\t{z:.2f}\t{1 + (x > 0)}\t{size:.3f}\t{label}\n"
        for (x, y, z), size, label in zip(centres, sizes.tolist(), labels, strict=True)
    )


def _centres(atlas: "Atlas") -> np.ndarray:
    return np.nan_to_num(atlas.centres)  # an empty label has none


def _write(path: Path, text: str) -> None:
    path.write_bytes(text.encode())
