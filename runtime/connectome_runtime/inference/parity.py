"""How far one back end's answers are from another's."""

from collections.abc import Mapping

import numpy as np

TOLERANCE = 1e-3
HALF_TOLERANCE = 3e-2  # for FP16 graphs


def deviation(found: np.ndarray, expected: np.ndarray) -> float:
    """The largest difference over the largest expected value; infinite if either is not finite."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    if found.shape != expected.shape or not np.isfinite([found, expected]).all():
        return np.inf
    return float(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-30))


def worst(found: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]) -> tuple[float, str]:
    """The largest deviation among some outputs, and the name of that output."""
    return max((deviation(found[name], array), name) for name, array in expected.items())
