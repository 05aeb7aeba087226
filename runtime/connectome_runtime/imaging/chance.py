"""Random numbers tied to places, so that a small change in a scan changes few of them."""

import numpy as np


def uniform_at(keys: np.ndarray, stream: int = 0) -> np.ndarray:
    """A float32 in [0, 1) that depends only on each integer key and on `stream`."""
    offset, first, second = np.random.SeedSequence(stream).generate_state(3) | np.uint32(1)
    bits = (keys.astype(np.uint32) + offset) * first
    for factor in (second, np.uint32(0x9E3779B1)):
        bits ^= bits >> 15
        bits *= factor
    return (bits >> 8).astype(np.float32) * np.float32(2**-24)
