"""NIfTI-1 and -2 files. nibabel decodes the header; the voxels are streamed through ISA-L."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import BufferedIOBase
from pathlib import Path

import numpy as np
from isal import igzip, isal_zlib
from nibabel.nifti1 import Nifti1Header, Nifti1Image
from nibabel.nifti2 import Nifti2Header
from nibabel.spatialimages import HeaderDataError

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.io.atomic import write_bytes
from connectome_runtime.io.layout import Layout
from connectome_runtime.io.refusal import Refusal, dimensions
from connectome_runtime.scan import Grid

MAX_BYTES = 32 << 30  # of a file, and of its voxels once unpacked
MAX_LENGTH = 1024  # voxels along one axis
MAX_VOXELS = 64_000_000  # in one volume
MAX_VOLUMES = 2048
MAX_HEADER_BYTES = 64 << 20  # with its extensions
MAX_PADDING = 4096  # bytes after the last voxel
BEST_DEFLATE_RATIO = 1032
SYMMETRIC_MATRIX = 1005  # the intent code of a tensor
MILLIMETRES = {1: 1000.0, 3: 0.001}  # in a metre and a micron, by unit code
COPY_AGAIN = "copy or convert the scan again"


@dataclass(frozen=True, eq=False)
class Image:
    """A file whose header has been checked. Its voxels are read on request."""

    path: Path
    layout: Layout
    extra_shape: tuple[int, ...]  # of the axes after the third
    dtype: np.dtype
    slope: float
    intercept: float
    offset: int
    intent: int
    findings: tuple[Finding, ...]

    @property
    def count(self) -> int:
        return math.prod(self.extra_shape)

    @property
    def volume_bytes(self) -> int:
        return math.prod(self.layout.shape) * self.dtype.itemsize

    def stored_volumes(
        self, indices: Sequence[int], into: np.ndarray | None = None
    ) -> Iterator[np.ndarray]:
        """The chosen volumes as bytes, in file order: each in its row of `into`, or in one buffer.

        The whole file is read, so that its length and checksum are tested.
        """
        rows = {index: row for row, index in enumerate(indices)}
        spare = np.empty(self.volume_bytes, np.uint8)
        with _opened(self.path) as file:
            file.seek(self.offset)
            for index in range(self.count):
                target = into[rows[index]] if into is not None and index in rows else spare
                if file.readinto(target.data) < self.volume_bytes:
                    raise _wrong_length(self, "less")
                if index in rows:
                    yield target
            if len(file.read(MAX_PADDING + 1)) > MAX_PADDING:
                raise _wrong_length(self, "more")

    def decode(self, stored: np.ndarray) -> np.ndarray:
        """One volume's bytes as scaled, finite float32 on the layout's grid."""
        view = self.layout.to_grid(stored.view(self.dtype).reshape(self.layout.shape, order="F"))
        with np.errstate(over="ignore", invalid="ignore"):
            volume = view.astype(np.float32, order="C")
            if self.slope != 1:
                volume *= self.slope
            if self.intercept:
                volume += self.intercept
        if self.dtype.kind == "f" or max(abs(self.slope), abs(self.intercept)) > 1e18:
            volume[~np.isfinite(volume)] = 0
        return volume

    def read(self) -> np.ndarray:
        """All voxels: [*grid.shape], or [*grid.shape, count] if there are several volumes."""
        volumes = [self.decode(stored) for stored in self.stored_volumes(range(self.count))]
        return volumes[0] if self.count == 1 else np.stack(volumes, axis=-1)


def open_image(path: Path) -> Image:
    """Read and check a header, with no more work than that."""
    path = Path(path)
    header = _read_header(path)
    try:
        shape = tuple(map(int, header.get_data_shape()))
        dtype, offset = header.get_data_dtype(), header.get_data_offset()
        slope, intercept = header.get_slope_inter()
        affine, space, findings = _choose_affine(path, header)
    except (HeaderDataError, KeyError, OverflowError, ValueError) as error:
        raise Refusal(path, "the NIfTI header is damaged", COPY_AGAIN) from error
    if dtype.kind not in "iuf" or dtype.itemsize > 8:
        kind = header.get_value_label("datatype")
        raise Refusal(path, f"the voxels are of type {kind}", "give the magnitude images")
    _check_shape(path, shape)
    if not 0 <= offset <= MAX_HEADER_BYTES:
        raise Refusal(path, f"the header puts the voxels at byte {offset}", COPY_AGAIN)
    image = Image(
        path,
        Layout(shape[:3], affine, space),
        extra_shape=shape[3:],
        dtype=dtype,
        slope=slope or 1.0,
        intercept=intercept or 0.0,
        offset=max(offset, header.single_vox_offset),
        intent=int(header["intent_code"]),
        findings=findings,
    )
    _check_length(image)
    return image


def read_volume(path: Path) -> tuple[Grid, np.ndarray]:
    """A whole image as finite float32, in the conventions of `connectome_runtime.scan`."""
    image = open_image(path)
    return image.layout.grid, image.read()


def write_volume(path: Path, array: np.ndarray, layout: Layout) -> None:
    """Save an array of `layout.grid` in its stored order, under a header with no free text."""
    image = Nifti1Image(layout.to_stored(array), layout.affine)
    image.set_sform(layout.affine, layout.space)
    image.set_qform(layout.affine, layout.space)
    image.header.set_xyzt_units("mm")
    content = image.to_bytes()
    write_bytes(path, igzip.compress(content, mtime=0) if path.suffix == ".gz" else content)


def _is_gzipped(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(2) == b"\x1f\x8b"


@contextmanager
def _opened(path: Path) -> Iterator[BufferedIOBase]:
    try:
        with igzip.open(path) if _is_gzipped(path) else path.open("rb") as file:
            yield file
    except EOFError as error:
        raise Refusal(path, "the file is truncated", COPY_AGAIN) from error
    except (igzip.BadGzipFile, isal_zlib.error) as error:  # type: ignore[misc]
        raise Refusal(path, "the compressed data is damaged", COPY_AGAIN) from error


def _read_header(path: Path) -> Nifti1Header:
    if not path.is_file():
        cause = "this is not a file" if path.exists() else "there is no such file"
        raise Refusal(path, cause, "check the path")
    with _opened(path) as file:
        start = file.read(Nifti2Header.sizeof_hdr)
    if not start:
        raise Refusal(path, "the file is empty", COPY_AGAIN)
    for kind in (Nifti1Header, Nifti2Header):
        if len(start) >= kind.sizeof_hdr:
            header = kind(start[: kind.sizeof_hdr], check=False)
            if header["magic"] == kind.single_magic:
                return header
    if start[128:132] == b"DICM":
        raise Refusal(path, "this is one DICOM file", "give the folder that holds the series")
    if start.startswith(b"PK\x03\x04"):
        raise Refusal(path, "this is a zip archive", "unpack it and give the folder")
    raise Refusal(path, "this is not a NIfTI file", "give a .nii or .nii.gz, or a DICOM folder")


def _check_shape(path: Path, shape: tuple[int, ...]) -> None:
    found = f"the image is {dimensions(shape) or 'empty'}"
    if len(shape) < 3 or min(shape) < 1:
        raise Refusal(path, found, "give a 3D or 4D image")
    if max(shape[:3]) > MAX_LENGTH or math.prod(shape[:3]) > MAX_VOXELS:
        limit = f"the limit is {MAX_LENGTH} voxels along an axis and {MAX_VOXELS:,} in a volume"
        raise Refusal(path, found, limit)
    if math.prod(shape[3:]) > MAX_VOLUMES:
        raise Refusal(path, found, f"the limit is {MAX_VOLUMES} volumes")


def _check_length(image: Image) -> None:
    size, needed = image.path.stat().st_size, image.offset + image.count * image.volume_bytes
    if max(size, needed) > MAX_BYTES:
        cause = f"the image takes {max(size, needed) / 2**30:.1f} GiB"
        raise Refusal(image.path, cause, f"the limit is {MAX_BYTES >> 30} GiB")
    if needed > size * (BEST_DEFLATE_RATIO if _is_gzipped(image.path) else 1):
        raise _wrong_length(image, "less")
    if size > needed + MAX_PADDING and not _is_gzipped(image.path):
        raise _wrong_length(image, "more")


def _wrong_length(image: Image, amount: str) -> Refusal:
    shape = dimensions(image.layout.shape + image.extra_shape)
    verdict = (
        "it is truncated or the header is wrong" if amount == "less" else "the header is wrong"
    )
    cause = f"the file holds {amount} than the {shape} voxels that its header states, so {verdict}"
    return Refusal(image.path, cause, COPY_AGAIN)


def _choose_affine(path: Path, header: Nifti1Header) -> tuple[np.ndarray, int, tuple[Finding, ...]]:
    """The sform if it is set and usable, else the qform; in millimetres, with its code."""
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads 0 as 1
    forms = []
    for read, code in ((header.get_sform, "sform_code"), (header.get_qform, "qform_code")):
        try:
            affine = read()
        except (HeaderDataError, ValueError):
            continue
        affine[:3] *= MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
        if header[code] > 0 and np.isfinite(affine).all() and _is_solid(affine[:3, :3]):
            forms.append((affine, min(int(header[code]), 5)))
    if not forms:
        cause = "the header has no usable sform or qform, so left and right are unknown"
        raise Refusal(path, cause, "convert the scan again with dcm2niix")
    corners = np.indices((2, 2, 2)).reshape(3, -1) * header["dim"][1:4, None]
    difference = forms[0][0] - forms[-1][0]
    gap = np.linalg.norm(difference[:3, :3] @ corners + difference[:3, 3:], axis=0).max()
    disagreement = Finding(
        "sform_qform",
        Severity.WARN,
        f"the header's sform and qform differ by up to {gap:.0f} mm, and the sform was used",
        "check that the sform is the right one, above all for left and right",
    )
    return *forms[0], (disagreement,) if gap > 1 else ()


def _is_solid(linear: np.ndarray) -> bool:
    """Whether the three axes have length and are far from lying in one plane."""
    return bool(abs(np.linalg.det(linear)) > 0.5 * np.linalg.norm(linear, axis=0).prod())
