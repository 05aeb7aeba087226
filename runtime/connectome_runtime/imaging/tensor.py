"""Diffusion tensors as [..., 6] arrays: xx, xy, xz, yy, yz, zz."""

import numpy as np

NOMINAL_MD = 0.7e-3  # mm2/s, that of healthy brain tissue
IDENTITY = np.array([1, 0, 0, 1, 0, 1], np.float32)
_MULTIPLICITY = 2 - IDENTITY
_UPPER = np.triu_indices(3)


def as_matrices(tensors: np.ndarray) -> np.ndarray:
    return tensors[..., [[0, 1, 2], [1, 3, 4], [2, 4, 5]]]


def from_matrices(matrices: np.ndarray) -> np.ndarray:
    return matrices[..., *_UPPER]


def outer(vectors: np.ndarray) -> np.ndarray:
    """The tensor v v' of each vector [..., 3]."""
    return vectors[..., _UPPER[0]] * vectors[..., _UPPER[1]]


def design_matrix(bvals: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """[n, 6], such that log(signal / reference) = -design @ tensor."""
    return bvals[:, None] * outer(directions) * _MULTIPLICITY


def mean_diffusivity(tensors: np.ndarray) -> np.ndarray:
    return (tensors[..., 0] + tensors[..., 3] + tensors[..., 5]) / 3


def fractional_anisotropy(tensors: np.ndarray) -> np.ndarray:
    size = (tensors * tensors) @ _MULTIPLICITY
    spread = size - 3 * mean_diffusivity(tensors) ** 2
    return np.sqrt(np.clip(1.5 * spread / np.maximum(size, 1e-30), 0, 1))


def principal_direction(tensors: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(as_matrices(tensors))[1][..., -1]


def rotate(tensors: np.ndarray, rotation: np.ndarray) -> np.ndarray:
    """R D R', for one rotation [3, 3] or for one at each tensor."""
    if rotation.ndim == 2:
        turned = from_matrices(rotation @ as_matrices(np.eye(6)) @ rotation.T)
        return tensors @ turned.astype(tensors.dtype)
    return from_matrices(rotation @ as_matrices(tensors) @ np.swapaxes(rotation, -1, -2))


def with_anisotropy(
    tensors: np.ndarray, fa: np.ndarray, md: float | np.ndarray = NOMINAL_MD
) -> np.ndarray:
    """Tensors with the axes and shape of `tensors`, but this FA and MD. Round ones stay round."""
    shape = tensors - mean_diffusivity(tensors)[..., None] * IDENTITY
    size = np.sqrt((shape * shape) @ _MULTIPLICITY)
    wanted = fa * np.sqrt(3 / (1.5 - fa * fa))
    round_ = size <= 1e-5 * np.abs(mean_diffusivity(tensors))
    scale = np.divide(wanted, size, out=np.zeros_like(size), where=~round_)
    return ((IDENTITY + shape * scale[..., None]) * np.asarray(md)[..., None]).astype(np.float32)
