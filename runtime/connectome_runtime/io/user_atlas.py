"""A user's own atlas: a label image in MNI space, with an optional table of names beside it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from connectome_runtime.imaging.atlas import Atlas, template
from connectome_runtime.imaging.sampling import sample
from connectome_runtime.io.naming import beside
from connectome_runtime.io.nifti import open_image
from connectome_runtime.io.refusal import Refusal, listed
from connectome_runtime.io.tables import read_rows

MAX_REGIONS = 2000
MAX_LABEL = 1 << 24  # float32 holds every whole number up to here
LEAST_IN_BRAIN = 0.7  # the share of the labelled volume that must lie in the template's brain
REMEDY = "give a 3D image in MNI space with one whole number for each region"


@dataclass(frozen=True, eq=False)
class UserAtlas:
    atlas: Atlas  # with its regions numbered from 1, in the order of their values
    values: np.ndarray  # [N + 1], each region's number in the user's file, after a 0


def names_file(path: Path) -> Path | None:
    return beside(Path(path), "{}.tsv", "{}.csv", "{}.txt", "{}.nii.txt")


def read_atlas(path: Path) -> UserAtlas:
    """A region that the table names keeps its row, even if no voxel has its label."""
    image = open_image(path)
    if image.count != 1:
        raise Refusal(path, f"the atlas has {image.count} volumes", REMEDY)
    stored = image.read()
    inside = np.flatnonzero(stored)
    found = stored.take(inside)
    whole = np.rint(found)
    if ((np.abs(found - whole) > 0.02) | (whole < 0) | (whole > MAX_LABEL)).any():
        raise Refusal(path, "the atlas holds fractions, or numbers that cannot be labels", REMEDY)
    present = set(np.unique(whole).astype(int).tolist()) - {0}
    names = _names(names_file(path), present)
    if min(len(present), len(names)) < 2 or len(names) > MAX_REGIONS:
        cause = f"the atlas has {len(names)} regions, {len(present)} of them drawn"
        raise Refusal(path, cause, f"it must have from 2 to {MAX_REGIONS}")
    values = np.array([0, *sorted(names)])
    labels = np.zeros(stored.shape, np.int16)
    labels.put(inside, np.searchsorted(values, whole))
    atlas = Atlas(image.layout.grid, labels, tuple(names[value] for value in values[1:]))
    in_brain = np.mean(sample(template()[1], template()[0], atlas.probes[0]) > 0)
    if in_brain < LEAST_IN_BRAIN:
        cause = f"the atlas is not in MNI space: only {in_brain:.0%} of it lies in the MNI brain"
        raise Refusal(path, cause, REMEDY)
    return UserAtlas(atlas, values)


def _names(path: Path | None, present: set[int]) -> dict[int, str]:
    """From the rows that hold a label and then a name."""
    if path is None:
        return {value: f"region_{value}" for value in present}
    names: dict[int, str] = {}
    for row in read_rows(path):
        if len(row.cells) > 1 and row.cells[0].isdecimal() and (value := int(row.cells[0])):
            if value in names:
                raise Refusal(path, f"label {value} is named again on line {row.line}", "keep one")
            names[value] = row.cells[1] or f"region_{value}"
    if unnamed := sorted(present - set(names)):
        cause = f"the atlas's table has no name for label {listed(unnamed)}"
        raise Refusal(path, cause, "give each label a line with its number and then its name")
    return names
