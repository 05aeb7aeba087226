"""Between a file's own storage order and the product's one order."""

from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from connectome_runtime.scan import Grid


@dataclass(frozen=True, eq=False)
class Layout:
    """A grid as a file stores it. Stored arrays are indexed (i, j, k), as in NIfTI."""

    shape: tuple[int, ...]
    affine: np.ndarray  # [4, 4], from (i, j, k) to RAS+ mm
    space: int = 1  # the NIfTI code of the world it maps to; 1 is the scanner's

    @classmethod
    def of(cls, grid: Grid) -> "Layout":
        """The layout that stores a grid's C-ordered arrays without moving a byte."""
        return cls(grid.shape[::-1], grid.affine[:, [2, 1, 0, 3]])

    @property
    def spacing(self) -> np.ndarray:
        return np.linalg.norm(self.affine[:3, :3], axis=0)

    @cached_property
    def grid(self) -> Grid:
        affine = self.affine[:, [*self._axes, 3]]
        shape = tuple(self.shape[axis] for axis in self._axes)
        for axis in self._flipped:
            affine[:, 3] += affine[:, axis] * (shape[axis] - 1)
            affine[:, axis] *= -1
        return Grid(shape, affine)

    @cached_property
    def voxel_frame(self) -> np.ndarray:
        """[3, 3], from a direction along (i, j, k) to RAS+."""
        left, _, right = np.linalg.svd(self.affine[:3, :3] / self.spacing)
        return left @ right

    @property
    def fsl_frame(self) -> np.ndarray:
        """[3, 3], from a .bvec direction to RAS+. FSL reverses i if (i, j, k) is right-handed."""
        return self.voxel_frame * [-np.sign(np.linalg.det(self.voxel_frame)), 1, 1]

    def to_grid(self, stored: np.ndarray) -> np.ndarray:
        """A view of a stored array in the order of `grid`. Further axes stay last."""
        return np.flip(np.moveaxis(stored, self._axes, (0, 1, 2)), self._flipped)

    def to_stored(self, array: np.ndarray) -> np.ndarray:
        return np.moveaxis(np.flip(array, self._flipped), (0, 1, 2), self._axes)

    @cached_property
    def _axes(self) -> tuple[int, ...]:
        """The stored axes nearest to superior, anterior and right."""
        nearness = np.abs(self.voxel_frame)
        return max(permutations(range(3)), key=lambda axes: nearness[(2, 1, 0), axes].sum())

    @cached_property
    def _flipped(self) -> tuple[int, ...]:
        return tuple(np.flatnonzero(self.voxel_frame[(2, 1, 0), self._axes] < 0).tolist())
