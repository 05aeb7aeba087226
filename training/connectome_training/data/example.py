"""A training pair, and how pairs are kept on disk."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np

from connectome_runtime.io.atomic import atomic_file

FIBRES = 64  # sampled from each scan for the geodesic loss


@dataclass(frozen=True, eq=False)
class Example:
    person: str
    scan: str
    acquisition: str  # "full" (as given), "poor" (scanned again badly) or "fa" (its FA map alone)
    variant: int  # 0 is the real head; others are warped, mirrored or damaged copies
    lesion: str  # its kind, or ""
    donors: tuple[str, ...]  # the people who lent an FA map their directions
    referenced: bool  # the target came from the user's reference pipeline
    anatomy: np.ndarray  # [90, 128]
    tracts: np.ndarray  # [2, 90, 90]
    fibres: np.ndarray  # [FIBRES, 3, 3]: three points along each, in template mm
    volume: np.ndarray  # coarse FA in template space, for models that do without the atlas
    target: np.ndarray  # [90, 90], log(1 + mm3); NaN where it is not known
    diagnosis: str = ""


def save_examples(path: Path, examples: Sequence[Example]) -> None:
    columns = {f.name: [getattr(example, f.name) for example in examples] for f in fields(Example)}
    columns["donors"] = ["\n".join(donors) for donors in columns["donors"]]
    with atomic_file(path) as file:
        np.savez(file, allow_pickle=False, **columns)


def load_examples(path: Path) -> list[Example]:
    with np.load(path) as stored:
        columns = {name: a.tolist() if a.ndim == 1 else a for name, a in stored.items()}
    columns["donors"] = [tuple(donors.splitlines()) for donors in columns["donors"]]
    rows = zip(*columns.values(), strict=True)
    return [Example(**dict(zip(columns, row, strict=True))) for row in rows]
