"""Names of scans, of the files beside them, and of their result folders."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path


def stem(scan: Path) -> str:
    return re.sub(r"(\.nii)?(\.gz)?$", "", scan.name, count=1, flags=re.IGNORECASE)


def beside(scan: Path, *patterns: str) -> Path | None:
    """The first file in a scan's folder that fits a pattern, in which {} is the scan's stem."""
    paths = (scan.parent / pattern.format(stem(scan)) for pattern in patterns)
    return next((path for path in paths if path.is_file()), None)


def result_folders(scans: Sequence[Path], output: Path | None) -> dict[Path, Path]:
    """A folder of its own for each scan. A scan that is named twice is listed once."""
    places = {Path(os.path.abspath(scan)): scan for scan in scans}  # noqa: PTH100  (keeps links)
    if output is None:
        # Other commands share the working folder, and may bring another dwi.nii.gz from elsewhere.
        names = [stem(p) if p.parent == Path.cwd() else _marked(stem(p), p) for p in places]
        folders = [Path(f"{name}_connectome") for name in _distinct(names, list(places))]
    elif len(scans) == 1:
        folders = [output]
    else:
        folders = [output / name for name in _distinct(_short_names(list(places)), list(places))]
    return dict(zip(places.values(), folders, strict=True))


def _short_names(paths: list[Path]) -> list[str]:
    """Stems, after as many of their folders' names as it takes to tell them apart."""
    parts = [(*path.parent.parts[1:], stem(path)) for path in paths]
    depth = 1
    while len({part[-depth:] for part in parts}) < len(set(parts)):
        depth += 1
    return ["_".join(part[-depth:]) for part in parts]


def _distinct(names: list[str], paths: list[Path]) -> list[str]:
    """Distinct even on a file system that ignores case."""
    uses = Counter(name.casefold() for name in names)
    return [
        name if uses[name.casefold()] == 1 and name.strip(".") else _marked(name, path)
        for name, path in zip(names, paths, strict=True)
    ]


def _marked(name: str, path: Path) -> str:
    return f"{name}-{hashlib.sha256(os.fsencode(path)).hexdigest()[:8]}"
