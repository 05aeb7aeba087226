"""DICOM folders, converted by dcm2niix.

Its output can quote any DICOM field, so it is never shown, and series are told apart by number.
"""

import os
import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from connectome_runtime.errors import InputError
from connectome_runtime.io.gradients import read_numbers
from connectome_runtime.io.nifti import MAX_BYTES, open_image
from connectome_runtime.io.refusal import Refusal, dimensions, listed
from connectome_runtime.io.shells import REFERENCE_B

MAX_FILES = 200_000
MAX_SECONDS = 600
NOTHING_FOUND = 2  # dcm2niix's exit status for a folder with no DICOM images


class NoDiffusionSeries(Refusal):
    """The folder holds no series that a tensor can be fitted to."""


@dataclass(frozen=True)
class Converted:
    """A series as NIfTI, with its gradient files, for as long as `folder` is referred to."""

    path: Path
    folder: TemporaryDirectory[str]


def convert_series(source: Path, number: int | None = None) -> Converted:
    """The one diffusion series in a folder, or the one with this series number."""
    _check_size(source)
    folder = TemporaryDirectory(prefix="connectome-")
    try:
        status, log = _convert(source, Path(folder.name))
        found = sorted(filter(_is_diffusion, Path(folder.name).glob("*.nii")), key=_number)
        if not found:
            raise _why_none(source, status)
        chosen = _choose(source, found, number)
        if not _is_whole(chosen) or _lacks_slices(chosen, log):
            cause = f"images are missing from series {_number(chosen)}"
            raise Refusal(source, cause, "export the whole series again")
        return Converted(chosen, folder)
    except BaseException:
        folder.cleanup()
        raise


def _check_size(source: Path) -> None:
    count = size = 0
    for parent, _, names in os.walk(source):
        count += len(names)
        size += sum(Path(parent, name).lstat().st_size for name in names)
        if count > MAX_FILES or size > MAX_BYTES:
            cause = f"the folder is over the limit of {MAX_FILES:,} files and {MAX_BYTES >> 30} GiB"
            raise Refusal(source, cause, "give the folder of one study or series")


def _convert(source: Path, target: Path) -> tuple[int, str]:
    """dcm2niix's exit status and messages."""
    try:
        import dcm2niix
    except ModuleNotFoundError as error:
        remedy = "install connectome-edge[dicom], or name a NIfTI file"
        raise Refusal(source, "reading a DICOM folder needs dcm2niix", remedy) from error
    # Ignore the user's saved defaults; no sidecar; no compression; name by series number and UID.
    settings = ["-g", "i", "-b", "n", "-z", "n", "-d", "9", "-f", "%s_%j"]
    try:
        done = subprocess.run(
            [dcm2niix.bin, *settings, "-o", target, source.resolve()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=MAX_SECONDS,
        )
    except subprocess.TimeoutExpired as error:
        cause = f"dcm2niix did not finish in {MAX_SECONDS} s"
        raise Refusal(source, cause, "give the folder of one series") from error
    return done.returncode, (done.stdout + done.stderr).decode(errors="replace")


def _is_diffusion(path: Path) -> bool:
    return path.with_suffix(".bvec").exists() and sum(b > REFERENCE_B for b in _bvals(path)) >= 6


def _is_whole(path: Path) -> bool:
    """With an image missing, dcm2niix stacks the slices of all volumes into one."""
    try:
        return open_image(path).count == len(_bvals(path))
    except Refusal:
        return False


def _lacks_slices(path: Path, log: str) -> bool:
    """If every volume lacks the same slice, dcm2niix closes the gap, and only remarks on it."""
    before = log.partition(f"{path.with_suffix('')} (")[0]
    remarks = before.split("\nConvert ")[-2:][0]  # a series' remarks precede its own line
    counts = re.findall(r"expected (\d+) spatial locations per volume, but found (\d+)", remarks)
    if "assuming meaningful instance number" in remarks:  # their range is on standard error
        image = open_image(path)
        ranges = re.findall(
            rf"has {image.count} volumes, but volume index ranges from 1..(\d+)", log
        )
        counts += [(last, image.count * image.layout.shape[2]) for last in ranges]
    return "Interslice distance varies" in remarks or any(
        int(found) < int(expected) for expected, found in counts
    )


def _bvals(path: Path) -> list[float]:
    return [b for row in read_numbers(path.with_suffix(".bval")).values() for b in row]


def _number(path: Path) -> int:
    digits = path.name.partition("_")[0]
    return int(digits) if digits.isdecimal() else 0


def _why_none(source: Path, status: int) -> InputError:
    if status == NOTHING_FOUND:
        remedy = "give a DICOM folder, or name the NIfTI file itself"
        return NoDiffusionSeries(source, "the folder holds no DICOM images", remedy)
    if status:
        cause = f"dcm2niix failed with status {status}, so images are missing or damaged"
        return Refusal(source, cause, "export them again, and check that TMPDIR has room")
    cause = "no series in the folder has six or more diffusion directions"
    return NoDiffusionSeries(source, cause, "export the whole raw series, not maps made from it")


def _choose(source: Path, found: list[Path], number: int | None) -> Path:
    chosen = [path for path in found if number in (None, _number(path))]
    if len(chosen) == 1:
        return chosen[0]
    candidates = listed([_describe(path) for path in found], most=12)
    if not chosen:
        cause = f"there is no diffusion series {number}, only {candidates}"
    else:
        cause = f"the folder holds {len(found)} diffusion series: {candidates}"
    distinct = len(set(map(_number, chosen))) > 1 or not chosen
    remedy = "choose one with --series" if distinct else "give each a folder of its own"
    raise Refusal(source, cause, remedy)


def _describe(path: Path) -> str:
    if not _is_whole(path):
        return f"{_number(path)} (incomplete)"
    image = open_image(path)
    shape = dimensions((*image.layout.shape, image.count))
    return f"{_number(path)} ({shape}, b up to {max(_bvals(path)):g})"
