"""Scans on disk, written with nibabel alone so that a reader's mistake cannot be made twice."""

from dataclasses import dataclass, replace

import nibabel as nib
import numpy as np
from nibabel import orientations
from scipy.spatial.transform import Rotation

SIX = np.array([[1, 0, 1], [-1, 0, 1], [0, 1, 1], [0, 1, -1], [1, 1, 0], [-1, 1, 0]]) / np.sqrt(2)


@dataclass(frozen=True)
class Files:
    data: np.ndarray  # [i, j, k, n]
    affine: np.ndarray
    bvals: np.ndarray
    directions: np.ndarray  # [n, 3] in RAS+

    @classmethod
    def load(cls, path):
        image = nib.load(path)
        bvals, bvecs = (np.loadtxt(path.with_name(f"dwi.{kind}")) for kind in ("bval", "bvec"))
        data = image.get_fdata(dtype=np.float32)
        return cls(data, image.affine, bvals, bvecs.T @ bvec_axes(image.affine).T)

    @property
    def bvecs(self):
        """[3, n], as FSL has them."""
        return np.linalg.solve(bvec_axes(self.affine), self.directions.T)

    def but(self, **changes):
        return replace(self, **changes)

    def stored_as(self, codes):
        """The same scan in another storage order, such as "LPS"."""
        data, affine = restored(self.data, self.affine, codes)
        return self.but(data=data, affine=affine)

    def turned(self, *degrees):
        """The same voxels, had the head and the slab been turned together."""
        turn = rotation(*degrees)
        affine = nib.affines.from_matvec(turn) @ self.affine
        return self.but(affine=affine, directions=self.directions @ turn.T)

    def volumes(self, which):
        return Files(self.data[..., which], self.affine, self.bvals[which], self.directions[which])

    def plus(self, volume, bval, direction=(0, 0, 0)):
        data = np.concatenate([self.data, volume[..., None]], axis=-1).astype(np.float32)
        directions = np.vstack([self.directions, direction])
        return Files(data, self.affine, np.append(self.bvals, bval), directions)

    def save(self, folder, name="dwi.nii.gz", kind=nib.Nifti1Image, dtype=None, bvecs=None):
        folder.mkdir(parents=True, exist_ok=True)
        stem = name.partition(".")[0]
        np.savetxt(folder / f"{stem}.bval", self.bvals[None], "%g")
        np.savetxt(folder / f"{stem}.bvec", self.bvecs if bvecs is None else bvecs, "%.6f")
        return save(folder / name, self.data, self.affine, kind, dtype)


def bvec_axes(affine):
    """Columns: where a .bvec's x, y and z point in RAS+, by the rule in FSL's documentation."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    return axes @ np.diag([-1, 1, 1]) if np.linalg.det(axes) > 0 else axes


def rotation(*degrees):
    return Rotation.from_euler("xyz", degrees, degrees=True).as_matrix()


def restored(data, affine, codes):
    change = orientations.ornt_transform(
        nib.io_orientation(affine), orientations.axcodes2ornt(codes)
    )
    return nib.apply_orientation(data, change), affine @ orientations.inv_ornt_aff(
        change, data.shape
    )


def save(path, data, affine, kind=nib.Nifti1Image, dtype=None, intent=None):
    image = kind(data, affine, dtype=dtype or data.dtype)
    if intent:
        image.header.set_intent(intent, (3,))
    nib.save(image, path)
    return path


def small_series():
    """A few voxels of tissue with one reference and twelve directions at b = 1000."""
    rng = np.random.default_rng(0)
    directions = np.vstack([np.zeros(3), SIX, SIX @ rotation(20, 30, 40)])
    bvals = np.append(0.0, np.full(12, 1000.0))
    reference = rng.uniform(500, 1500, (5, 6, 7, 1))
    data = reference * np.exp(-bvals * 0.8e-3) * rng.uniform(0.95, 1.05, (5, 6, 7, 13))
    affine = nib.affines.from_matvec(np.diag([2.0, 2.5, 3.0]), [-4, 7, 11])
    return Files(data.round().astype(np.float32), affine, bvals, directions)


def patch_header(path, **fields):
    """Change fields of an uncompressed NIfTI-1 file, and nothing else."""
    content = path.read_bytes()
    header = nib.Nifti1Header(content[:348], check=False)
    for name, value in fields.items():
        header[name] = value
    path.write_bytes(header.binaryblock + content[348:])
    return path


def codes(findings):
    return [finding.code for finding in findings]


def agreement(a, b):
    """The correlation of two matrices' log weights, over the edges that both have."""
    a, b = (np.log1p(matrix[np.triu_indices(len(matrix), 1)]) for matrix in (a, b))
    known = np.isfinite(a + b)
    return np.corrcoef(a[known], b[known])[0, 1]


def with_noise(data, sigma):
    real, imaginary = np.random.default_rng(0).normal(0, sigma, (2, *data.shape))
    return np.hypot(data + real, imaginary).astype(np.float32)
