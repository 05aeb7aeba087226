"""Writes that a kill or a full disk cannot leave half done."""

import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from connectome_runtime.errors import InputError


@contextmanager
def atomic_file(path: Path, durable: bool = False) -> Iterator[BinaryIO]:
    """A binary file that appears at `path` only once it is whole.

    With `durable` it is also on the disk by then, and so survives a power cut.
    """
    path = Path(path)
    if path.is_char_device() or path.is_fifo():  # such as /dev/stdout, which must not be replaced
        with path.open("wb") as file:
            yield file
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = _hidden_beside(path)
    try:
        with partial.open("xb") as file:
            yield file
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    if durable:
        flush(path.parent)


def write_bytes(path: Path, content: bytes, durable: bool = False) -> None:
    with atomic_file(path, durable) as file:
        file.write(content)


def write_text(path: Path, text: str, durable: bool = False) -> None:
    write_bytes(path, text.encode(), durable)


@contextmanager
def atomic_folder(path: Path, replaces: Collection[str] = ()) -> Iterator[Path]:
    """An empty folder that becomes `path` once it is filled.

    An existing folder is replaced only if `replaces` names everything in it.
    """
    path = Path(path).resolve()
    if path.exists() and (others := sorted({p.name for p in path.iterdir()} - set(replaces))):
        raise InputError(f"{path} holds other files, such as {others[0]}; choose another folder")
    partial, earlier = _hidden_beside(path), _hidden_beside(path)
    partial.mkdir(parents=True)
    try:
        yield partial
        if path.exists():
            path.rename(earlier)
        partial.rename(path)
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    shutil.rmtree(earlier, ignore_errors=True)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    if os.name == "posix":  # Windows cannot open a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _hidden_beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{os.urandom(4).hex()}.partial")
