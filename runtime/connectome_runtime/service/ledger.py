"""What has arrived and what has been done, in SQLite, so that memory stays flat and a kill is safe.

A job is one DICOM series or one NIfTI file. It is pending from any change to its files until the
service has looked at it again.
"""

import json
import os
import sqlite3
import threading
import time
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.service.images import Image

FORMAT_VERSION = 1
INDEX_COLUMNS = ("result", "status", "finished", "job", "series_uid", "study_uid", "note")

_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS files (
    folder BLOB, name BLOB, stamp TEXT, spooled INTEGER, arrived REAL, job TEXT, image TEXT,
    PRIMARY KEY (folder, name)
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS files_by_job ON files (job);
CREATE TABLE IF NOT EXISTS jobs (
    id TEXT PRIMARY KEY, nifti BLOB, changed REAL, pause REAL DEFAULT 0, sending INTEGER DEFAULT 0,
    fingerprint TEXT, images INTEGER DEFAULT 0, folder BLOB UNIQUE, pending INTEGER DEFAULT 1,
    excused INTEGER DEFAULT 0, status TEXT, note TEXT, finished TEXT,
    series_uid TEXT, study_uid TEXT
);
CREATE INDEX IF NOT EXISTS pending_jobs ON jobs (changed) WHERE pending;
PRAGMA user_version = {FORMAT_VERSION};
"""


@dataclass(frozen=True)
class Job:
    id: str
    nifti: Path | None  # None for a DICOM series
    changed: float  # when a file of it last did
    pause: float  # the longest wait for a file while it looked complete, since its last result
    sending: bool  # a sender began it and has neither released nor moved on to another series
    fingerprint: str | None  # of the input when it was last looked at
    ignored: bool  # that look found no diffusion scan
    images: int  # how many its result was made from
    folder: str | None  # the name of its result


def stamp_of(stat: os.stat_result) -> str:
    """What changes when a file does."""
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"


class Ledger:
    """Safe to share between threads. Holds its file locked against a second service."""

    def __init__(self, path: Path, patience: float) -> None:
        self.lock = threading.RLock()
        self._patience = patience
        self._path = path
        self._db = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        try:
            self._run("PRAGMA locking_mode = EXCLUSIVE")
            self._run("PRAGMA journal_mode = WAL")
            self._run("PRAGMA synchronous = NORMAL")  # what a power cut loses is found again
            if self._run("PRAGMA user_version")[0][0] > FORMAT_VERSION:
                raise ConnectomeError(f"{path} is from a newer release; upgrade connectome-edge")
        except ConnectomeError:
            self.close()
            raise
        self._db.executescript(_SCHEMA)
        # A sender that was cut off may be about to go on.
        self._run("UPDATE jobs SET changed = ?, excused = 1 WHERE pending", time.time())
        self.spooled_bytes: int = self._run("SELECT coalesce(sum(spooled), 0) FROM files")[0][0]

    def close(self) -> None:
        with self.lock:
            self._db.close()

    # Files

    def folders(self) -> list[Path]:
        return [_path(folder) for (folder,) in self._run("SELECT DISTINCT folder FROM files")]

    def stamps(self, folder: Path) -> dict[str, str]:
        rows = self._run("SELECT name, stamp FROM files WHERE folder = ?", bytes(folder))
        return {os.fsdecode(name): stamp for name, stamp in rows}

    def add(self, path: Path, stat: os.stat_result, image: Image | None, spooled: bool) -> None:
        """Record a new or changed file, and wake the series that it belongs to."""
        job = image.series if image and image.mr else None
        size = stat.st_size if spooled else 0
        with self.lock:
            if job:  # first, so that a kill in between leaves the file to be found again
                self.touch(job)
            self.remove(path)
            self._run(
                "INSERT INTO files VALUES (?, ?, ?, ?, ?, ?, ?)",
                *(*_key(path), stamp_of(stat), size, time.time()),
                *(job, json.dumps(astuple(image)) if image else None),
            )
            self.spooled_bytes += size

    def remove(self, path: Path) -> None:
        with self.lock:
            where = "FROM files WHERE folder = ? AND name = ?"
            for (size,) in self._run(f"SELECT spooled {where}", *_key(path)):
                self._run(f"DELETE {where}", *_key(path))
                self.spooled_bytes -= size

    def images(self, job: str) -> dict[Path, Image]:
        """A series' files. Of two copies of an image the whole one counts, or else the later."""
        rows = self._run(
            "SELECT folder, name, image FROM files WHERE job = ? ORDER BY arrived", job
        )
        copies = [(folder, name, Image(*json.loads(image))) for folder, name, image in rows]
        best = {copy[2].instance: copy for copy in sorted(copies, key=lambda c: c[2].intact)}
        return {_path(folder) / _path(name): image for folder, name, image in best.values()}

    def expired(self, before: float) -> list[Path]:
        """The spool's files of series that are finished and have not changed since `before`."""
        rows = self._run(
            "SELECT files.folder, name FROM files LEFT JOIN jobs ON job = id"
            " WHERE spooled AND NOT coalesce(pending, 0) AND coalesce(changed, arrived) < ?",
            before,
        )
        return [_path(folder) / _path(name) for folder, name in rows]

    # Jobs

    def touch(self, job: str, nifti: Path | None = None) -> None:
        self._run(
            "INSERT INTO jobs (id, nifti, changed) VALUES (?1, ?2, ?3) ON CONFLICT (id) DO UPDATE"
            " SET nifti = ?2, pause = CASE WHEN excused OR ?3 - changed > ?4 THEN pause"
            " ELSE max(pause, ?3 - changed) END, changed = ?3, pending = 1, excused = 0",
            *(job, nifti and bytes(nifti), time.time(), self._patience),
        )

    def excuse_pause(self, job: Job) -> None:
        """Say that the present wait for the job's next file tells nothing of its sender's pace."""
        self._run(
            "UPDATE jobs SET excused = 1 WHERE id = ? AND changed = ? AND NOT excused",
            *(job.id, job.changed),
        )

    def set_sending(self, job: str, sending: bool) -> None:
        self._run("UPDATE jobs SET sending = ? WHERE id = ?", sending, job)

    def pending(self) -> list[Job]:
        """The longest-waiting first."""
        rows = self._run(
            "SELECT id, nifti, changed, pause, sending, fingerprint, status IS 'ignored', images,"
            " folder FROM jobs WHERE pending ORDER BY changed"
        )
        return [
            Job(job, nifti and _path(nifti), *rest, folder and os.fsdecode(folder))  # type: ignore
            for job, nifti, *rest, folder in rows
        ]

    def claim(self, job: str, folder: str) -> bool:
        """Reserve a result's name, unless another job has it."""
        with self.lock:
            taken = self._run("SELECT 1 FROM jobs WHERE folder = ?", os.fsencode(folder))
            if not taken:
                self._run("UPDATE jobs SET folder = ? WHERE id = ?", os.fsencode(folder), job)
            return not taken

    def rest(self, job: Job, **columns: Any) -> None:
        """Note what became of a job. It stays pending if a file arrived in the meantime."""
        with self.lock:
            if columns:
                assignments = ", ".join(f"{name} = ?" for name in columns)
                self._run(f"UPDATE jobs SET {assignments} WHERE id = ?", *columns.values(), job.id)
            # What was ignored may be the first volume of more, so its pace goes on being learnt.
            self._run(
                "UPDATE jobs SET pending = 0, sending = 0, excused = status IS NOT 'ignored',"
                " pause = pause * (status IS 'ignored') WHERE id = ? AND changed = ?",
                *(job.id, job.changed),
            )

    def index(self) -> list[tuple[Any, ...]]:
        """INDEX_COLUMNS for each job that has been looked at, oldest first."""
        rows = self._run(
            "SELECT folder, status, finished, id, series_uid, study_uid, note FROM jobs"
            " WHERE status IS NOT NULL ORDER BY finished, rowid"
        )
        return [(folder.decode(errors="replace"), *rest) for folder, *rest in rows]

    def _run(self, statement: str, *values: Any) -> list[Any]:
        try:
            with self.lock:
                return self._db.execute(statement, values).fetchall()
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
                raise ConnectomeError(
                    f"another connectome-serve is using {self._path.parent}; stop it first"
                ) from error
            raise ConnectomeError(f"{self._path}: {error}") from error


def _key(path: Path) -> tuple[bytes, bytes]:
    return bytes(path.parent), os.fsencode(path.name)


def _path(name: bytes) -> Path:
    return Path(os.fsdecode(name))
