"""What each volume of a series is, and which of them suit a tensor."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from connectome_runtime.findings import Finding, Severity
from connectome_runtime.io.gradients import Table
from connectome_runtime.io.refusal import Refusal, listed

REFERENCE_B = 100  # s/mm2; a volume at or below this is a reference
TENSOR_B = 1550  # above this, decay is too far from Gaussian unless there is nothing lower
WEAK_B = 500  # shells below this give too little contrast by themselves
HIGHEST_B = 100_000
NO_DIRECTION = 0.05  # a shorter vector is a zero vector
ROUNDING = 0.1  # how far from 1 a written length may be
WELL_CONDITIONED = 10.0
TISSUE_DIFFUSIVITY = 0.7e-3  # mm2/s

Brightness = Callable[[], np.ndarray]  # each volume's mean signal in the head; costs a pass


@dataclass(frozen=True, eq=False)
class Shells:
    indices: np.ndarray  # of the volumes to use
    bvals: np.ndarray  # zero on references
    directions: np.ndarray  # in the table's frame; of unit length, or zero on references
    findings: tuple[Finding, ...]


def choose_shells(table: Table, brightness: Brightness) -> Shells:
    """Interpret a table. Where it can mean two things, the images decide."""
    _check_values(table)
    weighted = table.bvals > REFERENCE_B
    bvals = np.where(weighted, table.bvals, 0.0)
    vectors = np.where(weighted[:, None], table.vectors, 0.0)
    lengths = np.linalg.norm(vectors, axis=1)
    directed = lengths > NO_DIRECTION
    if directed.sum() < 6:
        cause = f"only {directed.sum()} weighted volumes have a direction"
        raise Refusal(table.paths[-1], cause, "a tensor needs six directions")
    directions = np.where(directed[:, None], vectors, 0) / lengths.clip(NO_DIRECTION)[:, None]

    hidden, traces = _sort_directionless(bvals, directed, brightness)
    references = ~weighted | hidden
    if not references.any():
        cause = f"the series has no reference volume: its lowest b-value is {bvals.min():g}"
        raise Refusal(table.paths[0], cause, f"include one with b of {REFERENCE_B} or less")
    bvals[hidden] = 0
    bvals, length_findings = _apply_lengths(table, bvals, lengths, references, brightness)
    limit = _tensor_limit(bvals[directed], directions[directed])
    high = directed & (bvals > limit)

    not_numbers = ~np.isfinite(table.vectors).all(axis=1)
    findings = [
        Finding(code, severity, cause.format(listed(np.flatnonzero(which).tolist())), remedy)
        for which, (code, severity, cause, remedy) in (
            (not_numbers, _NAN_REFERENCE),
            (hidden, _HIDDEN_REFERENCE),
            (traces, _TRACE),
            (high, _HIGH_SHELLS),
        )
        if which.any()
    ]
    used = np.flatnonzero(references | (directed & ~high))
    return Shells(used, bvals[used], directions[used], (*findings, *length_findings))


def condition_number(directions: np.ndarray) -> float:
    """How much a tensor fit amplifies noise: 1.58 for evenly spread directions, in any frame."""
    outer = (directions[:, :, None] * directions[:, None, :]).reshape(-1, 9)
    values = np.linalg.svd(outer, compute_uv=False)
    return float(values[0] / max(values[5], 1e-9)) if len(values) > 5 else np.inf


def _check_values(table: Table) -> None:
    bvals = table.bvals
    if len(wrong := np.flatnonzero(~((bvals >= 0) & (bvals <= HIGHEST_B)))):
        cause = f"volume {wrong[0]} has a b-value of {bvals[wrong[0]]:g}"
        raise Refusal(table.paths[0], cause, f"b-values must be from 0 to {HIGHEST_B:,} s/mm2")
    if bvals.max() <= REFERENCE_B:
        cause = f"no volume is diffusion-weighted: the highest b-value is {bvals.max():g}"
        raise Refusal(table.paths[0], cause, "give a diffusion series, with b-values in s/mm2")
    sound = (np.abs(table.vectors) < 1e9).all(axis=1)
    if len(wrong := np.flatnonzero((bvals > REFERENCE_B) & ~sound)):
        cause = f"the direction of weighted volume {listed(wrong.tolist())} is not a finite number"
        raise Refusal(table.paths[-1], cause, "correct it (volumes count from 0)")


def _sort_directionless(
    bvals: np.ndarray, directed: np.ndarray, brightness: Brightness
) -> tuple[np.ndarray, np.ndarray]:
    """Weighted entries with a zero vector: GE's references, and Philips' computed trace images."""
    directionless = (bvals > 0) & ~directed
    bright = np.zeros_like(directed)
    for index in np.flatnonzero(directionless):
        distance = np.abs(bvals[directed] - bvals[index])
        shell = np.flatnonzero(directed)[distance <= distance.min() + 50]
        halfway = np.exp(0.5 * TISSUE_DIFFUSIVITY * min(bvals[shell].mean(), TENSOR_B))
        bright[index] = brightness()[index] > halfway * np.median(brightness()[shell])
    return bright, directionless & ~bright


def _apply_lengths(
    table: Table,
    bvals: np.ndarray,
    lengths: np.ndarray,
    references: np.ndarray,
    brightness: Brightness,
) -> tuple[np.ndarray, list[Finding]]:
    """Scale b by each vector's squared length, if the signal shows that the scanner did so."""
    directed = lengths > NO_DIRECTION
    odd = np.flatnonzero(directed & (np.abs(lengths - 1) > ROUNDING))
    if not len(odd):
        return bvals, []
    which = listed([f"{index} ({lengths[index]:.2f})" for index in odd])
    cause = f"the vectors of volumes {which} are not of unit length"
    if lengths.max() > 2 * max(1, np.median(lengths[directed])):
        raise Refusal(table.paths[-1], cause, "correct them (volumes count from 0)")
    decay = np.log(brightness()[references].mean() / brightness()[directed]).clip(1e-3)
    scaled = bvals * (lengths / lengths.max()) ** 2
    as_written, as_scaled = (np.log(decay / b[directed]).std() for b in (bvals, scaled))
    is_scaled = as_scaled < 0.8 * as_written
    cause += (
        ", and their b-values were scaled by length squared, which fits their signal"
        if is_scaled
        else ", and were normalised: their signal fits the b-values as written"
    )
    remedy = "write unit vectors and each volume's true b-value"
    return scaled if is_scaled else bvals, [Finding("vector_lengths", Severity.WARN, cause, remedy)]


def _tensor_limit(bvals: np.ndarray, directions: np.ndarray) -> float:
    """The highest b-value to use: TENSOR_B, or as much more as it takes to determine a tensor."""
    for b in np.sort(bvals)[5:]:
        limit = max(TENSOR_B, 1.1 * b)
        low = bvals <= limit
        if bvals[low].max() >= WEAK_B and condition_number(directions[low]) < WELL_CONDITIONED:
            break
    return limit


_NAN_REFERENCE = (
    "nan_reference",
    Severity.NOTE,
    "the direction of reference volume {} is not a number, and was read as zero",
    "nothing to do",
)
_HIDDEN_REFERENCE = (
    "unmarked_reference",
    Severity.WARN,
    "volume {} has a b-value but no direction; it is as bright as a reference, and was used as one",
    "set its b-value to 0",
)
_TRACE = (
    "trace_volume",
    Severity.WARN,
    "volume {} has a b-value but no direction; it was left out as a computed trace image",
    "nothing to do, unless its direction was lost",
)
_HIGH_SHELLS = (
    "high_shells",
    Severity.NOTE,
    "volumes {} were left out: their b-values are too high for a tensor",
    "nothing to do",
)
