"""Any input that users have, as a `Scan`."""

import hashlib
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from threading import Event

import numpy as np

from connectome_runtime.findings import Finding
from connectome_runtime.io import maps
from connectome_runtime.io.dicom import convert_series
from connectome_runtime.io.gradients import find_table, read_table
from connectome_runtime.io.layout import Layout
from connectome_runtime.io.nifti import Image, open_image
from connectome_runtime.io.refusal import Refusal, dimensions
from connectome_runtime.io.shells import choose_shells
from connectome_runtime.io.volumes import Volumes
from connectome_runtime.options import Options
from connectome_runtime.scan import FaMap, Scan, Series, TensorMap

VOXEL_MM = (0.3, 10.0)
WIDEST_MM = 1000.0


@dataclass(frozen=True, eq=False, kw_only=True)
class StoredScan(Scan):
    """A scan that remembers its files, so that results can be given in their terms."""

    layout: Layout
    frame: np.ndarray  # [3, 3], from the directions as they were written to RAS+
    hashes: dict[str, str] = field(default_factory=dict)  # SHA-256 of each file, by its role

    @classmethod
    def of(cls, scan: Scan) -> "StoredScan":
        """A scan made in memory counts as stored in its own order, with directions in RAS+."""
        if isinstance(scan, StoredScan):
            return scan
        return cls(**vars(scan), layout=Layout.of(scan.grid), frame=np.eye(3))


def read_scan(path: Path, options: Options | None = None) -> StoredScan:
    """Read a 4D series, a DICOM folder, a tensor image or an FA map, or raise `InputError`."""
    path, options = Path(path), options or Options()
    if not path.is_dir():
        return _read_nifti(path, options)
    converted = convert_series(path, options.series)
    try:
        return _read_nifti(converted.path, options, keep_alive=converted)
    except Refusal as refusal:
        if refusal.path.parent != converted.path.parent:
            raise
        raise Refusal(path, refusal.cause, refusal.remedy) from None  # not the temporary name


def input_files(path: Path, options: Options) -> dict[str, Path]:
    """Every file that reading a NIfTI scan involves, by its role."""
    return _files(open_image(path), options)


def file_hash(path: Path, abandon: Event | None = None) -> str:
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while not (abandon and abandon.is_set()) and (chunk := file.read(4 << 20)):
            digest.update(chunk)
    return digest.hexdigest()


def _read_nifti(path: Path, options: Options, keep_alive: object = None) -> StoredScan:
    image = open_image(path)
    _check_size(image)
    _check_options(image, options)
    files, abandon = _files(image, options), Event()
    mask = _read_mask(files["mask"], image) if "mask" in files else None
    with ThreadPoolExecutor(1) as pool:  # unpacking keeps only one core busy
        hashes = {role: pool.submit(file_hash, file, abandon) for role, file in files.items()}
        try:
            if image.count == 1:
                scan = _read_fa(image, files.get("v1"), mask, options)
            elif image.count == 6:
                scan = _read_tensors(image, options)
            else:
                scan = _read_series(image, options, keep_alive)
        except BaseException:
            abandon.set()  # a refusal does not wait for a huge file's hash
            raise
    digests = {role: future.result() for role, future in hashes.items()}
    return replace(scan, mask=mask, findings=image.findings + scan.findings, hashes=digests)


def _files(image: Image, options: Options) -> dict[str, Path]:
    files = {"scan": image.path, "mask": options.mask}
    if image.count == 1:
        files["v1"] = options.v1 or maps.find_v1(image.path)
    elif image.count > 6:
        table = find_table(image.path, options)
        files |= zip(("bval", "bvec") if len(table) == 2 else ("grad",), table, strict=False)
    return {role: Path(file) for role, file in files.items() if file}


def _read_series(image: Image, options: Options, keep_alive: object) -> StoredScan:
    if image.count < 7:
        cause = f"the image has {image.count} volumes, and a diffusion series has at least seven"
        raise Refusal(image.path, cause, "if it is a V1 map, give the FA map as the scan, and --v1")
    if not (paths := find_table(image.path, options)):
        cause = "there are no .bval and .bvec files beside the scan"
        raise Refusal(image.path, cause, "give --bval and --bvec, or --grad")
    table = read_table(paths, image.path, image.count)
    volumes = Volumes(image, keep_alive)
    shells = choose_shells(table, cache(volumes.brightness))
    volumes.select(shells.indices.tolist())
    frame = _frame(image.layout, options.frame or table.frame)
    return _stored(
        image, Series(volumes, shells.bvals, shells.directions @ frame.T), frame, shells.findings
    )


def _read_tensors(image: Image, options: Options) -> StoredScan:
    order = maps.tensor_order(image, options.tensor_order)
    frame = _frame(image.layout, options.frame or maps.ORDERS[order][1])
    tensors, findings = maps.read_tensors(image, order, frame)
    return _stored(image, tensors, frame, findings)


def _read_fa(
    image: Image, v1_path: Path | None, mask: np.ndarray | None, options: Options
) -> StoredScan:
    fa = maps.read_fa(image, mask)
    if v1_path is None:
        return _stored(image, FaMap(fa), np.eye(3))
    v1 = _open_on_grid(v1_path, image, "V1 image")
    frame = _frame(v1.layout, options.frame or "fsl")
    return _stored(image, FaMap(fa, maps.read_v1(v1, frame)), frame)


def _stored(
    image: Image,
    content: Series | TensorMap | FaMap,
    frame: np.ndarray,
    findings: Iterable[Finding] = (),
) -> StoredScan:
    layout = image.layout
    return StoredScan(layout.grid, content, findings=tuple(findings), layout=layout, frame=frame)


def _frame(layout: Layout, name: str) -> np.ndarray:
    return {"fsl": layout.fsl_frame, "voxel": layout.voxel_frame, "world": np.eye(3)}[name]


def _read_mask(path: Path, scan: Image) -> np.ndarray:
    image = _open_on_grid(path, scan, "mask")
    if image.count != 1:
        raise Refusal(path, f"the mask has {image.count} volumes", "give a 3D mask")
    values = image.read()
    mask = values > 0.5 * min(values.max(), 1)
    if not mask.any():
        raise Refusal(path, "the mask is empty", "give a brain mask, or leave --mask out")
    return mask


def _open_on_grid(path: Path, scan: Image, role: str) -> Image:
    """An image with the scan's voxels, in whatever order it stores them."""
    image = open_image(path)
    ours, theirs = scan.layout.grid, image.layout.grid
    if ours.shape != theirs.shape:
        shapes = f"{dimensions(image.layout.shape)} and the scan {dimensions(scan.layout.shape)}"
        raise Refusal(path, f"the {role} is {shapes}", "resample it onto the scan's grid")
    difference = np.abs(ours.affine - theirs.affine)[:3] @ [*ours.shape, 1]
    if difference.max() > 0.5 * ours.spacing.min():
        cause = f"the header of the {role} puts it up to {difference.max():.0f} mm from the scan"
        raise Refusal(path, cause, "resample it onto the scan's grid")
    return image


def _check_size(image: Image) -> None:
    grid = image.layout.grid
    smallest, largest = VOXEL_MM
    if grid.spacing.min() < smallest or grid.spacing.max() > largest:
        found = dimensions([f"{size:.3g}" for size in image.layout.spacing])
        remedy = f"they must be from {smallest:g} to {largest:g} mm, so check the header's units"
        raise Refusal(image.path, f"the voxels measure {found} mm", remedy)
    if (width := (grid.spacing * grid.shape).max()) > WIDEST_MM:
        cause = f"the field of view is {width:.0f} mm wide"
        raise Refusal(image.path, cause, f"the limit is {WIDEST_MM:.0f} mm")


def _check_options(image: Image, options: Options) -> None:
    """Refuse an option that this kind of image would silently ignore."""
    for name, applies in (
        ("bval", image.count > 6),
        ("bvec", image.count > 6),
        ("grad", image.count > 6),
        ("v1", image.count == 1),
        ("tensor_order", image.count == 6),
    ):
        if getattr(options, name) and not applies:
            volumes = "one volume" if image.count == 1 else f"{image.count} volumes"
            cause = f"--{name.replace('_', '-')} does not apply to an image of {volumes}"
            raise Refusal(image.path, cause, "check that this is the right file")
