"""Finds new and changed files by polling, which also works on a network share."""

import logging
import os
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from connectome_runtime.errors import InputError
from connectome_runtime.io.maps import find_v1
from connectome_runtime.service.images import MAGIC, MAX_BYTES, Image, opaque, read_image
from connectome_runtime.service.ledger import Ledger, stamp_of

log = logging.getLogger(__name__)

BUSY_SECONDS = 5.0  # after a change, a folder is listed at every sweep for this long
QUIET_BUDGET = 0.001  # seconds a sweep, on average, for listing the other folders, in turn


@dataclass
class _Folder:
    modified: int | None = None
    changed: float = -BUSY_SECONDS
    listed: float = 0.0


class Watcher:
    """Keeps the ledger true to a tree of folders, leaving out hidden names and linked folders."""

    def __init__(
        self, root: Path, ledger: Ledger, spooled: bool = False, skip: Collection[Path] = ()
    ) -> None:
        self._root, self._ledger, self._spooled, self._skip = root, ledger, spooled, set(skip)
        known = [
            folder
            for folder in ledger.folders()
            if folder.is_relative_to(root) and self._skip.isdisjoint([folder, *folder.parents])
        ]
        self._folders = {folder: _Folder() for folder in [root, *known]}
        self._budget = 0.0

    def sweep(self) -> Iterator[Path]:
        """List the folders that may have changed, yielding each so that a caller can stop early.

        A folder's own time shows files that come and go, but not one rewritten in place.
        """
        queue = sorted(self._folders, key=lambda folder: self._folders[folder].listed)
        self._budget = min(self._budget, 0) + QUIET_BUDGET
        for folder in queue:
            state, start = self._folders[folder], time.monotonic()
            try:
                modified = folder.stat().st_mtime_ns
            except OSError:
                modified = None
            quiet = modified == state.modified and start - state.changed > BUSY_SECONDS
            if quiet and self._budget <= 0:
                continue
            changed, subfolders = self._list(folder)
            state.modified, state.listed = modified, time.monotonic()
            if changed:
                state.changed = state.listed
            if quiet:
                self._budget -= state.listed - start
            if modified is None and folder != self._root:
                del self._folders[folder]
            for subfolder in sorted(subfolders - self._skip - self._folders.keys()):
                self._folders[subfolder] = _Folder()
                queue.append(subfolder)
            yield folder

    def _list(self, folder: Path) -> tuple[bool, set[Path]]:
        # The ledger is read first, so that an image received meanwhile is not thought deleted.
        known = self._ledger.stamps(folder)
        files, subfolders = _entries(folder)
        for name in known.keys() - files.keys():
            self._ledger.remove(folder / name)
        changed = {name for name, stat in files.items() if known.get(name) != stamp_of(stat)}
        for scan in _scans_affected(folder, files, changed):
            self._ledger.touch(opaque(bytes(scan.relative_to(self._root))), scan)
        for name in sorted(changed):
            with suppress(OSError):  # it may be readable at the next sweep
                image = _read_dicom(folder / name, files[name].st_size)
                self._ledger.add(folder / name, files[name], image, self._spooled)
        return bool(changed), subfolders


def _entries(folder: Path) -> tuple[dict[str, os.stat_result], set[Path]]:
    files, subfolders = {}, set()
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith("."):
                continue
            with suppress(OSError):
                if entry.is_dir(follow_symlinks=False):
                    subfolders.add(folder / entry.name)
                elif entry.is_file():
                    files[entry.name] = entry.stat()
    return files, subfolders


def _scans_affected(folder: Path, names: Collection[str], changed: set[str]) -> Iterator[Path]:
    """The NIfTI files that changed, or whose gradient files or V1 map may have."""
    heads = {name.partition(".")[0] for name in changed}
    for name in names if changed else ():
        if name.lower().endswith((".nii", ".nii.gz")):
            v1 = find_v1(folder / name)
            if heads & {name.partition(".")[0], "bvals", "bvecs"} or (v1 and v1.name in changed):
                yield folder / name


def _read_dicom(path: Path, size: int) -> Image | None:
    place, magic = MAGIC
    try:
        with path.open("rb") as file:
            if size > MAX_BYTES or file.read(place.stop)[place] != magic:
                return None
        return read_image(path.read_bytes())
    except PermissionError:
        log.warning("a watched file cannot be read; check its owner and permissions")
    except InputError:  # a DICOMDIR, or a file that is still being written
        pass
    return None
