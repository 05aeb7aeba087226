"""What this machine has built and found: engines, and the verdicts on its GPU."""

import hashlib
import logging
import os
import platform
import stat
from pathlib import Path

from platformdirs import user_cache_path

from connectome_runtime.io.atomic import write_bytes

log = logging.getLogger(__name__)


def folder() -> Path:
    return user_cache_path("connectome-edge", appauthor=False) / "gpu"


def key(*parts: object) -> str:
    """A short name for whatever depends on `parts` and on the kind of machine."""
    text = repr((platform.system(), platform.machine(), parts))
    return hashlib.sha256(text.encode()).hexdigest()[:24]


def read(name: str) -> bytes | None:
    try:
        return (_private_folder() / name).read_bytes()
    except OSError:
        return None


def write(name: str, content: bytes) -> None:
    try:
        write_bytes(_private_folder() / name, content, durable=True)
    except OSError as error:
        log.warning("This will be repeated at each start, as it cannot be kept: %s", error)


def _private_folder() -> Path:
    """Engines are native code, so a folder that someone else could fill is of no use."""
    path = folder()
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    status = path.stat()
    if os.name == "posix" and (
        status.st_uid != os.geteuid() or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    ):
        raise PermissionError(f"other users can write to {path}; set XDG_CACHE_HOME to your own")
    return path
