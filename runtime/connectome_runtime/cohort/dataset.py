"""The diffusion scans of a BIDS dataset, each with the gradient files that it inherits."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from connectome_runtime.errors import InputError
from connectome_runtime.io.gradients import read_numbers
from connectome_runtime.io.refusal import Refusal, listed
from connectome_runtime.io.shells import REFERENCE_B

_SCAN = re.compile(r"(sub-.+)_dwi\.nii(\.gz)?")


@dataclass(frozen=True)
class BidsScan:
    path: Path
    folder: Path  # relative to the dataset, such as sub-01/ses-a/dwi
    stem: str  # such as sub-01_ses-a_run-1
    bval: Path | None = None
    bvec: Path | None = None
    fault: Refusal | None = None  # why the dataset does not say what to process

    @property
    def entities(self) -> dict[str, str]:
        return _entities(self.stem)


def find_scans(
    root: Path, participants: Collection[str] = (), sessions: Collection[str] = ()
) -> list[BidsScan]:
    """The magnitude diffusion series of the chosen participants and sessions, or of all."""
    root = Path(root).absolute()
    if not root.is_dir():
        raise InputError(f"{root} is not a folder")
    participants = {label.removeprefix("sub-") for label in participants}
    sessions = {label.removeprefix("ses-") for label in sessions}
    names = cache(lambda folder: sorted(path.name for path in folder.iterdir()))
    scans = []
    for subject in sorted(root.glob("sub-*/")):
        if not participants or subject.name.removeprefix("sub-") in participants:
            for folder in [*subject.glob("dwi/"), *sorted(subject.glob("ses-*/dwi/"))]:
                scans += _scans_in(root, folder, names)
    scans = [scan for scan in scans if not sessions or scan.entities.get("ses") in sessions]
    for key, labels in (("sub", participants), ("ses", sessions)):
        if absent := sorted(set(labels) - {scan.entities.get(key, "") for scan in scans}):
            raise InputError(
                f"{root} has no diffusion scan for {listed([f'{key}-{label}' for label in absent])}"
            )
    if not scans:
        raise InputError(f"{root} holds no sub-*/[ses-*/]dwi/*_dwi.nii[.gz]; is it a BIDS dataset?")
    return scans


def _scans_in(root: Path, folder: Path, names: Callable[[Path], list[str]]) -> list[BidsScan]:
    paths: dict[str, list[Path]] = {}
    for match in filter(None, map(_SCAN.fullmatch, names(folder))):
        if _entities(match[1]).get("part", "mag") == "mag":
            paths.setdefault(match[1], []).append(folder / match[0])
    scans = [_describe(root, stem, same, names) for stem, same in paths.items()]
    return [scan for scan in scans if not _is_reversed_reference(scan)] or scans


def _describe(
    root: Path, stem: str, paths: list[Path], names: Callable[[Path], list[str]]
) -> BidsScan:
    path, folder = paths[0], paths[0].parent.relative_to(root)
    try:
        if len(paths) > 1:
            raise Refusal(path, "the scan is there both as .nii and as .nii.gz", "remove one")
        if not _entities("_".join(folder.parts)).items() <= _entities(stem).items():
            cause = "the file's name gives another participant or session than its folder"
            raise Refusal(path, cause, "rename or move it")
        if not path.exists():
            raise Refusal(path, "the scan is a link to nothing", "fetch it, as with datalad get")
        levels = [root / level for level in (folder, *folder.parents)]
        bval, bvec = (_inherited(path, stem, kind, levels, names) for kind in ("bval", "bvec"))
    except Refusal as fault:
        return BidsScan(path, folder, stem, fault=fault)
    return BidsScan(path, folder, stem, bval, bvec)


def _inherited(
    scan: Path, stem: str, kind: str, levels: list[Path], names: Callable[[Path], list[str]]
) -> Path:
    """The nearest gradient file that names no entity other than the scan's."""
    ours = _entities(stem).items()
    for level in levels:
        fitting = {
            name: _entities(name).items()
            for name in names(level)
            if name.rpartition("_")[2] == f"dwi.{kind}"
            and len(_entities(name)) == name.count("_")
            and _entities(name).items() <= ours
        }
        if fitting:
            best = max(fitting, key=lambda name: len(fitting[name]))
            if not all(entities <= fitting[best] for entities in fitting.values()):
                raise Refusal(scan, f"{listed(list(fitting))} apply to it equally", "remove one")
            return level / best
    cause = f"no .{kind} file applies to the scan"
    raise Refusal(scan, cause, f"add {stem}_dwi.{kind} beside it, or dwi.{kind} in a folder above")


def _is_reversed_reference(scan: BidsScan) -> bool:
    """Whether this is only b=0 images in a stated phase direction, as kept for a field map."""
    if "dir" not in scan.entities or scan.bval is None:
        return False
    try:
        bvals = [b for row in read_numbers(scan.bval).values() for b in row]
    except (InputError, OSError):
        return False
    return bool(bvals) and all(b <= REFERENCE_B for b in bvals)


def _entities(name: str) -> dict[str, str]:
    pairs = (part.partition("-") for part in name.split("_"))
    return {key: value for key, _, value in pairs if value}
