"""GraphTreeGen's subtrees, for training and for the runtime alike."""

from dataclasses import dataclass

import numpy as np

_CHUNK_VALUES = 1 << 20


@dataclass(frozen=True)
class Subtrees:
    count: int = 15
    hops: int = 1
    branches: int | None = 8  # how many of its strongest edges a node follows; None for all

    def members(self, weights: np.ndarray) -> np.ndarray:
        """For graphs [n, N, N], whether each subtree holds each node: [n, min(count, N), N]."""
        step = max(1, _CHUNK_VALUES // weights[0].size)
        chunks = (np.abs(weights[start : start + step]) for start in range(0, len(weights), step))
        return np.concatenate([self._grow(chunk) for chunk in chunks])

    def largest(self, nodes: int) -> int:
        """The most members that a subtree can have."""
        return min(nodes, sum((self.branches or nodes) ** hop for hop in range(self.hops + 1)))

    def _grow(self, weights: np.ndarray) -> np.ndarray:
        """A breadth-first search from every root at once."""
        nodes = weights.shape[-1]
        # Rounding lets true ties go to the lower index, whatever the order of summation.
        roots = np.argsort(-entropy(weights).round(5), kind="stable")[:, : self.count]
        members = roots[..., None] == np.arange(nodes)
        members |= self._followed(np.take_along_axis(weights, roots[..., None], axis=1))
        if self.hops > 1:
            followed = self._followed(weights).astype(np.float32)
            for _ in range(self.hops - 1):
                members |= members.astype(np.float32) @ followed > 0
        return members

    def _followed(self, rows: np.ndarray) -> np.ndarray:
        if self.branches is None or self.branches >= rows.shape[-1]:
            return rows > 0
        last = np.sort(rows)[..., -self.branches, None]
        stronger, tied = rows > last, rows == last
        places_left = self.branches - stronger.sum(axis=-1, keepdims=True)
        return (rows > 0) & (stronger | (tied & (tied.cumsum(axis=-1) <= places_left)))


def entropy(weights: np.ndarray) -> np.ndarray:
    """Each node's entropy, in bits, over its neighbours' strengths times its edges to them.

    Degrees alone would tie every node of a dense graph. `weights` must not be negative.
    """
    tiny = np.finfo(weights.dtype).tiny
    mass = weights * weights.sum(axis=-1)[..., None, :]
    mass /= np.maximum(mass.sum(axis=-1, keepdims=True), tiny)
    return -(mass * np.log2(np.maximum(mass, tiny))).sum(axis=-1)
