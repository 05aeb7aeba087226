"""The service's private folder: received images, its ledger and its temporary files."""

import shutil
import time
from contextlib import suppress
from pathlib import Path

from connectome_runtime.errors import ConnectomeError, InputError
from connectome_runtime.io.atomic import flush, write_bytes
from connectome_runtime.service.images import Image
from connectome_runtime.service.ledger import Ledger

_LEDGER = "ledger.sqlite"


class Spool:
    def __init__(self, folder: Path, limit: int, patience: float) -> None:
        self.limit = limit
        self.images, self.scratch = folder / "images", folder / "scratch"
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)
        names = {path.name for path in folder.iterdir()} - {"lost+found"}
        if names and _LEDGER not in names:
            raise InputError(f"{folder} holds other files; give the spool a folder of its own")
        folder.chmod(0o700)
        (folder / _LEDGER).touch(mode=0o600)
        self.ledger = Ledger(folder / _LEDGER, patience)
        self.images.mkdir(exist_ok=True, mode=0o700)
        self.clear_scratch()
        for unfinished in self.images.glob("*/.*.partial"):
            unfinished.unlink()

    def clear_scratch(self) -> None:
        shutil.rmtree(self.scratch, ignore_errors=True)
        self.scratch.mkdir(exist_ok=True, mode=0o700)

    def store(self, image: Image, data: bytes) -> None:
        """Return only once the image would survive a power cut. A repeat replaces its twin."""
        path = self.images / image.series / f"{image.instance}.dcm"
        with self.ledger.lock:
            replaced = path.stat().st_size if path.exists() else 0
            if self.ledger.spooled_bytes - replaced + len(data) > self.limit:
                raise ConnectomeError(
                    "the spool is full; delete finished series from it, or see --keep-days and"
                    " --spool-limit"
                )
            if not path.parent.exists():
                path.parent.mkdir(mode=0o700)
                flush(self.images)
            write_bytes(path, data, durable=True)
            path.chmod(0o600)
            self.ledger.add(path, path.stat(), image, spooled=True)
            self.ledger.set_sending(image.series, True)

    def delete_older(self, seconds: float) -> int:
        """Delete the received images of finished series, and say how many."""
        with self.ledger.lock:
            paths = self.ledger.expired(time.time() - seconds)
            for path in paths:
                path.unlink(missing_ok=True)
                self.ledger.remove(path)
            for folder in {path.parent for path in paths}:
                with suppress(OSError):
                    folder.rmdir()
        return len(paths)
