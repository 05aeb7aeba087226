"""A job's input as it stands: which files, whether they look complete, and their fingerprint."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.findings import Finding, Severity
from connectome_runtime.io.naming import stem
from connectome_runtime.io.scans import file_hash, input_files
from connectome_runtime.options import Options
from connectome_runtime.service.images import Image, falls_short, has_holes, opaque
from connectome_runtime.service.ledger import Job, Ledger
from connectome_runtime.worker import guarded

INCOMPLETE = Finding(
    "incomplete_series",
    Severity.WARN,
    "images of the DICOM series are missing or cut short",
    "send the missing images, and this result will be replaced",
)


@dataclass(frozen=True)
class Input:
    scan: Path | Sequence[Path]  # a NIfTI file, or the files of a DICOM series
    name: str  # that its result would best have
    source: dict[str, Any]  # for result.json
    findings: tuple[Finding, ...] = ()


def looks_complete(job: Job, ledger: Ledger) -> bool:
    """Neither DICOM nor a file copy marks its end, so this rests on what the headers show."""
    if job.nifti:
        try:
            guarded(input_files, job.nifti, Options())
        except (ConnectomeError, OSError):  # a header that is cut short, or a .bval with no .bvec
            return False
        return True
    if job.sending:
        return False
    images = list(ledger.images(job.id).values())
    return not (has_holes(images) or falls_short(images))


def gather(job: Job, ledger: Ledger, watch: Path | None) -> Input | None:
    """None if the files have been taken away."""
    if job.nifti is None:
        while gone := [path for path in ledger.images(job.id) if not path.exists()]:
            for path in gone:  # as from a folder that is no longer watched
                ledger.remove(path)
        images = ledger.images(job.id)
        return _series(job, images) if images else None
    if not (watch and job.nifti.is_relative_to(watch) and job.nifti.exists()):
        return None
    files = {"scan": job.nifti}
    with suppress(ConnectomeError):
        files = guarded(input_files, job.nifti, Options())
    fingerprint = opaque(" ".join(f"{role} {file_hash(file)}" for role, file in files.items()))
    name = "_".join([*job.nifti.relative_to(watch).parent.parts, stem(job.nifti)])
    return Input(job.nifti, name, {"job": job.id, "fingerprint": fingerprint})


def _series(job: Job, files: dict[Path, Image]) -> Input:
    images = list(files.values())
    contents = sorted(f"{image.instance} {image.pixels}" for image in images)
    source = {
        "job": job.id,
        "series_uid": images[0].series_uid,
        "study_uid": images[0].study_uid,
        "images": len(images),
        "fingerprint": opaque(" ".join(contents)),
    }
    ordered = sorted(files, key=lambda path: (files[path].number or 0, files[path].instance))
    return Input(ordered, f"series-{job.id}", source, (INCOMPLETE,) if has_holes(images) else ())
