"""Blank slices beyond a cut through the head, as resampling a partial scan leaves them.

Left in place they would pass for air, and the whole atlas would be squeezed into what remains.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from connectome_runtime.imaging.sampling import cropped
from connectome_runtime.scan import FaMap, Scan, Series, TensorMap, other_axes

LEAST_PADDING_MM = 8.0
CUT_FACE = 0.3  # of the largest cross-section; a head's natural end is far smaller

Box = tuple[slice, ...]
AnyScan = TypeVar("AnyScan", bound=Scan)


def acquired_box(scan: Scan) -> Box:
    """The part of the grid that was really in view."""
    support, box = _support(scan), []
    for axis, (length, spacing) in enumerate(zip(scan.grid.shape, scan.grid.spacing, strict=True)):
        area = support.sum(axis=other_axes(axis), dtype=np.int32)
        first, last = np.flatnonzero(area)[[0, -1]] if area.any() else (0, length - 1)
        cut_below, cut_above = (
            area[end] > CUT_FACE * area.max() and blank * spacing >= LEAST_PADDING_MM
            for end, blank in ((first, first), (last, length - 1 - last))
        )
        box.append(slice(int(first) if cut_below else 0, int(last) + 1 if cut_above else length))
    return tuple(box)


def within(scan: AnyScan, box: Box) -> AnyScan:
    grid, content = cropped(scan.grid, box), scan.content
    if grid.shape == scan.grid.shape:
        return scan
    if isinstance(content, Series):
        content = replace(content, volumes=_Cropped(content.volumes, box))
    elif isinstance(content, TensorMap):
        content = TensorMap(content.tensors[box])
    else:
        content = FaMap(content.fa[box], None if content.v1 is None else content.v1[box])
    return replace(
        scan, grid=grid, content=content, mask=None if scan.mask is None else scan.mask[box]
    )


def _support(scan: Scan) -> np.ndarray:
    if scan.mask is not None:
        return scan.mask
    if isinstance(scan.content, Series):
        return next(iter(scan.content.volumes)) != 0
    if isinstance(scan.content, TensorMap):
        return scan.content.tensors[..., 0] != 0
    return scan.content.fa > 0


@dataclass(frozen=True, eq=False)
class _Cropped:
    volumes: Iterable[np.ndarray]
    box: Box

    def __iter__(self) -> Iterator[np.ndarray]:
        return (volume[self.box] for volume in self.volumes)
