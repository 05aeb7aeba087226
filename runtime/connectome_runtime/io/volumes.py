"""A series' volumes, one at a time, in bounded memory."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from connectome_runtime.io.nifti import Image

MEMORY_BUDGET = 150 << 20  # bytes, in the stored type
READ_AHEAD = 2  # volumes
BRIGHTNESS_SAMPLES = 20_000


class Volumes:
    """Some volumes of a file. They are held in memory if they fit, else read on each pass."""

    def __init__(self, image: Image, keep_alive: object = None) -> None:
        self._image = image
        self._keep_alive = keep_alive  # the temporary folder that holds the file, if any
        self._indices: Sequence[int] = range(image.count)
        self._held: dict[int, np.ndarray] = {}
        self._passes_left = math.inf

    def __len__(self) -> int:
        return len(self._indices)

    def __iter__(self) -> Iterator[np.ndarray]:
        if not self._held:
            yield from _ahead(map(self._image.decode, self._image.stored_volumes(self._indices)))
            return
        held = self._held
        for index in self._indices:
            if index == self._indices[-1]:
                self._passes_left -= 1
                if self._passes_left <= 0:
                    self._held = {}
            yield self._image.decode(held[index])

    def release_after(self, passes: int) -> None:
        """Give the memory back after this many more passes. Any later one reads the file again."""
        self._passes_left = passes

    def select(self, indices: Sequence[int]) -> None:
        """Narrow to these volumes of the file, in rising order, and load them if they fit."""
        self._indices = indices
        if not self._held and len(indices) * self._image.volume_bytes <= MEMORY_BUDGET:
            memory = np.empty((len(indices), self._image.volume_bytes), np.uint8)
            self._held = dict(
                zip(indices, self._image.stored_volumes(indices, memory), strict=True)
            )

    def brightness(self) -> np.ndarray:
        """Each volume's mean signal in the brighter voxels, which are the head."""
        self.select(self._indices)
        size = np.prod(self._image.layout.shape)
        places = np.sort(np.random.default_rng(0).integers(size, size=BRIGHTNESS_SAMPLES))
        samples = np.array([volume.ravel()[places] for volume in self])
        typical = np.median(samples, axis=0)
        head = typical >= min(typical.mean(dtype=float), typical.max())
        return samples[:, head].mean(axis=1, dtype=float).clip(1e-30)


def _ahead(volumes: Iterator[np.ndarray]) -> Iterator[np.ndarray]:
    """The same volumes, each unpacked by another thread while the one before is in use."""
    with ThreadPoolExecutor(1) as pool:
        coming = [pool.submit(next, volumes, None) for _ in range(READ_AHEAD)]
        while (volume := coming.pop(0).result()) is not None:
            coming.append(pool.submit(next, volumes, None))
            yield volume
