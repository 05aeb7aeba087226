"""What a result was made from. No path or file name is kept, since one can name a patient."""

import platform
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path

from connectome_runtime.io.layout import Layout
from connectome_runtime.io.results import Record
from connectome_runtime.io.scans import file_hash
from connectome_runtime.io.user_atlas import names_file
from connectome_runtime.options import Options
from connectome_runtime.scan import Scan, Series, TensorMap

PACKAGES = ("connectome-edge", "numpy", "numba", "onnxruntime", "onnxruntime-gpu", "dcm2niix")
RECORDED_OPTIONS = (
    "tensor_order", "frame", "series", "fix_gradients", "steps", "samples", "seed", "streamlines",
    "report",
)  # fmt: skip


def fingerprint(input_hashes: dict[str, str], options: Options, bundle_hash: str) -> Record:
    """Everything that decides a result's files."""
    hashes = {**input_hashes, "bundle": bundle_hash}
    if options.atlas and Path(options.atlas).is_file():
        hashes["atlas"] = file_hash(options.atlas)
        if names := names_file(options.atlas):
            hashes["atlas_names"] = file_hash(names)
    chosen = {name: getattr(options, name) for name in RECORDED_OPTIONS}
    return {"options": chosen, "versions": dict(_versions()), "hashes": hashes}


def describe_input(scan: Scan, layout: Layout) -> Record:
    content, volumes = scan.content, 1
    if isinstance(content, Series):
        kind, volumes = "series", len(content.bvals)
    elif isinstance(content, TensorMap):
        kind = "tensor"
    else:
        kind = "fa" if content.v1 is None else "fa_v1"
    return {
        "kind": kind,
        "shape": list(layout.shape),
        "voxel_mm": layout.spacing.round(3).tolist(),
        "volumes": volumes,
        "directions": "population" if kind == "fa" else "scan",
    }


@cache
def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions
