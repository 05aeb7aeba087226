"""Reading each kind of input, beside the tool that would otherwise do it."""

import subprocess
import tempfile
import zipfile
from collections.abc import Iterator
from pathlib import Path

import dcm2niix
import nibabel as nib
import numpy as np

from benchmarks.common import SHARED, seconds
from connectome_runtime import InputError, Options, Pipeline, read_scan

Row = tuple[str, str, str]
SCANS = SHARED / "scans"


def rows() -> Iterator[Row]:
    pipeline = Pipeline(device="cpu")
    with tempfile.TemporaryDirectory() as scratch:
        yield from _nifti(Path(scratch))
        for archive in sorted((SHARED / "dicom").glob("*.zip")):
            yield from _dicom(pipeline, archive, Path(scratch))
        yield from _maps(pipeline, Path(scratch))


def _nifti(scratch: Path) -> Iterator[Row]:
    path = SCANS / "philips_blr" / "dwi.nii.gz"
    ours = seconds(lambda: sum(1 for _ in read_scan(path).content.volumes))
    peer = seconds(lambda: nib.load(path).get_fdata(dtype=np.float32))
    yield "Read philips_blr as float32, and hash it", f"{ours:.3f} s", f"nibabel: {peer:.3f} s"

    cut = scratch / "cut.nii.gz"
    cut.write_bytes(path.read_bytes()[:-1000])
    options = Options(bval=path.with_name("dwi.bval"), bvec=path.with_name("dwi.bvec"))

    def refuse() -> None:
        try:
            read_scan(cut, options)
        except InputError:
            return
        raise RuntimeError("a truncated file was read")

    yield "Refuse it with its last 1,000 bytes missing", f"{seconds(refuse):.3f} s", ""


def _dicom(pipeline: Pipeline, archive: Path, scratch: Path) -> Iterator[Row]:
    with zipfile.ZipFile(archive) as opened:
        opened.extractall(scratch)
    folder = scratch / archive.stem
    line = [dcm2niix.bin, "-z", "n", "-w", "1", "-o", scratch, folder]
    peer = seconds(lambda: subprocess.run(line, capture_output=True, check=True))
    read = seconds(lambda: read_scan(folder))
    whole = seconds(lambda: pipeline.run(folder, scratch / "out"))
    what = f"DICOM {archive.stem}: read; to all outputs"
    yield what, f"{read:.3f} s; {whole:.2f} s", f"dcm2niix alone: {peer:.3f} s"


def _maps(pipeline: Pipeline, scratch: Path) -> Iterator[Row]:
    for what, path, options in (
        ("Tensor image", "niimath_tensor/tensor.nii.gz", Options(tensor_order="fsl")),
        ("FA and V1", "unravel/fa.nii.gz", None),
        ("FA alone", "niivue_trix_fa/fa.nii.gz", None),
    ):
        whole = seconds(lambda p=path, o=options: pipeline.run(SCANS / p, scratch / "out", o))
        yield f"{what} to all outputs", f"{whole:.2f} s", ""
