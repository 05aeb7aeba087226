"""Images that another tool has already fitted: tensors, and FA with or without V1."""

import re
from pathlib import Path

import numpy as np

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.imaging.tensor import rotate
from connectome_runtime.io.nifti import SYMMETRIC_MATRIX, Image
from connectome_runtime.io.refusal import Refusal
from connectome_runtime.scan import TensorMap

COMPONENTS = ("xx", "xy", "xz", "yy", "yz", "zz")  # the product's order
ORDERS = {  # each tool's order and frame
    "fsl": ("xx xy xz yy yz zz", "fsl"),
    "mrtrix": ("xx yy zz xy xz yz", "world"),
    "ants": ("xx xy yy xz yz zz", "voxel"),
    "dipy": ("xx xy yy xz yz zz", "fsl"),
}
LARGEST_FA = 1.23  # sqrt(3/2), which fits with negative eigenvalues can reach
FA_REMEDY = "give a 4D diffusion series, a tensor, or an FA map with values from 0 to 1"


def tensor_order(image: Image, stated: str | None) -> str:
    """The key in ORDERS of a six-volume image: as stated, or as its header has it."""
    if image.intent == SYMMETRIC_MATRIX and image.extra_shape == (1, 6):
        return stated or "ants"  # which follows the NIfTI standard
    if stated is None:
        cause = "the image has six volumes, too few for a series, and no stated tensor order"
        raise Refusal(
            image.path, cause, "if it is a tensor, give --tensor-order " + "|".join(ORDERS)
        )
    return stated


def read_tensors(image: Image, order: str, frame: np.ndarray) -> tuple[TensorMap, list[Finding]]:
    stored = image.read()
    filled = stored[stored.any(axis=-1)]
    if not len(filled):
        raise Refusal(image.path, "the tensor image holds only zeros", "fit the tensors again")
    typical = np.median(filled[:: len(filled) // 20_000 + 1], axis=0)
    if not _has_diagonal(typical, order):
        fitting = [name for name in ORDERS if _has_diagonal(typical, name)]
        remedy = f"they fit --tensor-order {' or '.join(fitting)}" if fitting else "give a tensor"
        raise Refusal(image.path, f"the six volumes are not tensors in {order} order", remedy)

    names = ORDERS[order][0].split()
    findings = [
        Finding(
            "tensor_order",
            Severity.NOTE,
            f"the tensor's components were read as {' '.join(names)}",
            "nothing to do",
        )
    ]
    scale = 1000.0 ** np.round(np.log10(1e-3 / float(typical.max())) / 3)
    if scale != 1:
        cause = f"the diffusivities were multiplied by {scale:g} to bring them to mm2/s"
        findings.append(Finding("tensor_units", Severity.NOTE, cause, "nothing to do"))
    tensors = stored[..., [names.index(name) for name in COMPONENTS]] * np.float32(scale)
    return TensorMap(rotate(tensors.clip(-1, 1), frame)), findings


def read_fa(image: Image, mask: np.ndarray | None) -> np.ndarray:
    fa = image.read()
    if cause := _unlike_fa(fa[fa != 0 if mask is None else mask]):
        raise Refusal(image.path, f"this 3D image is not an FA map: {cause}", FA_REMEDY)
    return fa.clip(0, 1)


def find_v1(fa: Path) -> Path | None:
    """The file that is named like an FA map but for V1 in place of FA, as FSL's dtifit has it."""
    name, found = re.subn(
        r"(?<![a-z])fa(?=\.nii(\.gz)?$)",
        lambda match: "V1" if match[0].isupper() else "v1",
        fa.name,
        flags=re.IGNORECASE,
    )
    return fa.with_name(name) if found and fa.with_name(name).is_file() else None


def read_v1(image: Image, frame: np.ndarray) -> np.ndarray:
    if image.count != 3:
        cause = f"the V1 image has {image.count} volumes"
        raise Refusal(image.path, cause, "it needs three: x, y and z of the principal direction")
    stored = image.read()
    if stored.min() >= 0:
        cause = "the V1 image has no negative values, so it is a colour map or empty"
        raise Refusal(image.path, cause, "give the signed principal eigenvector")
    vectors = stored.reshape(-1, 3) @ frame.T.astype(np.float32)
    vectors /= np.sqrt(np.einsum("ij,ij->i", vectors, vectors)).clip(1e-20)[:, None]
    return vectors.reshape(stored.shape)


def _has_diagonal(typical: np.ndarray, order: str) -> bool:
    """Whether the large, positive components are where an order has xx, yy and zz."""
    diagonal = np.array([name[0] == name[1] for name in ORDERS[order][0].split()])
    return bool(typical[diagonal].min() > 1.5 * np.abs(typical[~diagonal]).max())


def _unlike_fa(values: np.ndarray) -> str | None:
    if not len(values):
        return "it holds only zeros"
    low, middle, upper, high = np.percentile(values[:: len(values) // 50_000 + 1], (1, 50, 85, 99))
    if low < -0.05 or high > LARGEST_FA:
        return f"its values run from {values.min():.3g} to {values.max():.3g}"
    if high - low < 0.3:
        return f"nearly all its values lie between {low:.3g} and {high:.3g}"
    if middle > 0.55 * high or upper > 0.85 * high:  # in FA, only the few dense tracts are bright
        return f"too much of it is bright (median {middle:.2f}), or it needs a brain mask"
    return None
