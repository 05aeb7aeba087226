"""Trained models on disk, in a form whose loading runs no code."""

import pickle
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from connectome_runtime.errors import InputError
from connectome_runtime.io.atomic import atomic_file

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Checkpoint:
    """`config` and `trained_on` hold only what JSON could; arrays go in `state`, as tensors."""

    kind: str  # "diffuser", "gtg" or "classifier"
    config: dict[str, Any]
    state: dict[str, torch.Tensor]
    trained_on: dict[str, Any] = field(default_factory=dict)

    def save(self, path: Path) -> None:
        state = {name: tensor.detach().cpu() for name, tensor in self.state.items()}
        write_tensors(path, {**vars(self), "state": state})

    @classmethod
    def load(cls, path: Path) -> "Checkpoint":
        content = read_tensors(path)
        try:
            return cls(**content)
        except TypeError as error:
            raise InputError(f"{path} is not a checkpoint from connectome-train") from error


def write_tensors(path: Path, content: dict[str, Any]) -> None:
    with atomic_file(path) as file:
        torch.save({"format_version": FORMAT_VERSION, **content}, file)


def read_tensors(path: Path) -> dict[str, Any]:
    foreign = InputError(f"{path} is damaged or was not written by connectome-train")
    with Path(path).open("rb") as file:
        try:
            content = torch.load(file, map_location="cpu", weights_only=True)
        except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError, OSError) as error:
            raise foreign from error
    if not isinstance(content, dict) or not isinstance(content.get("format_version"), int):
        raise foreign
    if (version := content.pop("format_version")) > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, and this release reads up to"
            f" {FORMAT_VERSION}; upgrade connectome-edge"
        )
    return content
