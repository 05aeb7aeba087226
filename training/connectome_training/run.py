"""Where a training job runs, and what it keeps on disk while it does."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import distributed

from connectome_runtime.errors import DeviceError, InputError
from connectome_training.checkpoint import Checkpoint, read_tensors, write_tensors
from connectome_training.curves import Curve, write_curves


@dataclass(frozen=True, eq=False)
class Run:
    """One process of a job. `Run()` is silent, uses the CPU and writes nothing."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    output: Path | None = None
    identity: str = ""  # a hash of the data and settings: only the same job resumes
    progress: bool = False
    rank: int = 0
    processes: int = 1
    curves: dict[str, Curve] = field(default_factory=dict)  # of the stages so far, by name

    @property
    def leads(self) -> bool:
        """Whether this is the one process that prints and writes."""
        return self.rank == 0

    def share(self, value: Any) -> Any:
        """The leading process's `value`. Every process must call this."""
        box = [value]
        if self.processes > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def add_up(self, tensor: torch.Tensor) -> torch.Tensor:
        """Sum `tensor` over the processes, in place."""
        if self.processes > 1:
            distributed.all_reduce(tensor)
        return tensor

    def store(self, key: str, state: dict[str, Any]) -> None:
        if self.output and self.leads:
            write_tensors(self._state_file(self.output, key), state)

    def recall(self, key: str) -> dict[str, Any] | None:
        """What an interrupted run of this job stored under `key`."""
        path = self._state_file(self.output, key) if self.output and self.leads else None
        return self.share(read_tensors(path) if path and path.exists() else None)

    def finish(self, checkpoint: Checkpoint) -> None:
        """Write the checkpoint and the learning curves, and drop the state kept for resuming."""
        if self.output and self.leads:
            checkpoint.save(self.output)
            write_curves(self.output, self.curves)
            for path in _resume_folder(self.output).glob("*.state"):
                path.unlink()
            with suppress(OSError):
                _resume_folder(self.output).rmdir()

    def _state_file(self, output: Path, key: str) -> Path:
        return _resume_folder(output) / f"{fingerprint(self.identity, key)}.state"


@contextmanager
def start(
    output: Path | None, device: str = "auto", identity: str = "", progress: bool = True
) -> Iterator[Run]:
    """Begin a job, joining the other processes if torchrun started this one."""
    if output:
        if output.suffix != ".pt":
            raise InputError(f"{output}: a checkpoint's name must end in .pt")
        output.parent.mkdir(parents=True, exist_ok=True)
        if not os.access(output.parent, os.W_OK):
            raise InputError(f"cannot write to {output.parent}")
    chosen = _choose_device(device)
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if processes > 1:
        distributed.init_process_group("nccl" if chosen.type == "cuda" else "gloo")
    try:
        yield Run(chosen, output, identity, progress and rank == 0, rank, processes)
    finally:
        if processes > 1:
            distributed.destroy_process_group()


def fingerprint(*parts: object) -> str:
    """A hash of arrays, and of anything else by its `repr`."""
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            digest.update(np.ascontiguousarray(part).data)
            part = part.shape
        digest.update(repr(part.tolist() if isinstance(part, np.ndarray) else part).encode())
    return digest.hexdigest()[:16]


def _choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    index = int(os.environ.get("LOCAL_RANK", 0))
    if index >= torch.cuda.device_count():
        raise DeviceError(f"PyTorch finds no CUDA device {index}; use --device cpu")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def _resume_folder(output: Path) -> Path:
    return output.with_suffix(".resume")
