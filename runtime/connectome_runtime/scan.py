"""A scan in the product's one set of conventions, whatever file it came from.

Positions and directions are RAS+ millimetres. Arrays are C-ordered, with axes as near to
(superior, anterior, right) as flips and swaps can bring them, so that storage order never changes
a result. Tensors are (xx, xy, xz, yy, yz, zz) in that world frame, in mm2/s.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from connectome_runtime.findings import Finding


def other_axes(axis: int) -> tuple[int, ...]:
    """The two axes of a volume that span a slice across `axis`."""
    return tuple(other for other in range(3) if other != axis)


@dataclass(frozen=True, eq=False)
class Grid:
    shape: tuple[int, ...]
    affine: np.ndarray  # [4, 4], from array indices to RAS+ mm

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @property
    def voxel_volume(self) -> float:
        return float(abs(np.linalg.det(self.affine[:3, :3])))


@dataclass(frozen=True, eq=False)
class Series:
    """Raw diffusion volumes: the references and the shells that suit a tensor."""

    volumes: Iterable[np.ndarray]  # finite float32; iterable again and again, never written to
    bvals: np.ndarray  # [n], s/mm2
    directions: np.ndarray  # [n, 3], of unit length, or zero on a reference

    @property
    def weighted(self) -> np.ndarray:
        return np.linalg.norm(self.directions, axis=1) > 0


@dataclass(frozen=True, eq=False)
class TensorMap:
    tensors: np.ndarray  # [*shape, 6], finite float32


@dataclass(frozen=True, eq=False)
class FaMap:
    fa: np.ndarray  # finite float32 in [0, 1]
    v1: np.ndarray | None = None  # [*shape, 3], of unit length or zero


@dataclass(frozen=True, eq=False)
class Scan:
    grid: Grid
    content: Series | TensorMap | FaMap
    mask: np.ndarray | None = None  # the user's own brain mask
    findings: tuple[Finding, ...] = ()  # what reading it noticed or repaired

    @property
    def is_lone_fa(self) -> bool:
        """Whether it is an FA map with no fibre directions."""
        return isinstance(self.content, FaMap) and self.content.v1 is None
