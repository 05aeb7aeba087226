"""The service's loop: notice input, wait until it is complete, and process it once."""

import logging
import threading
import time
from contextlib import ExitStack
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Self

from platformdirs import user_state_path

from connectome_runtime.errors import ConnectomeError, InputError
from connectome_runtime.io.atomic import flush, write_text
from connectome_runtime.io.reporting import write_failure
from connectome_runtime.io.results import RECORD, as_finding, read_record
from connectome_runtime.io.tables import format_table
from connectome_runtime.options import Options
from connectome_runtime.service import jobs
from connectome_runtime.service.images import opaque
from connectome_runtime.service.inputs import Input, gather, looks_complete
from connectome_runtime.service.ledger import INDEX_COLUMNS, Job
from connectome_runtime.service.receiver import Receiver
from connectome_runtime.service.settings import Settings
from connectome_runtime.service.spool import Spool
from connectome_runtime.service.watcher import Watcher
from connectome_runtime.worker import CrashError, Engine, Worker

log = logging.getLogger(__name__)

INDEX = "index.tsv"
SUPERSEDED = ".superseded"
POLL_SECONDS = 0.1


class Service:
    """Receives from its creation, processes during `run`, and is closed by a `with` block."""

    def __init__(
        self, settings: Settings, engine: Engine | None = None, options: Options | None = None
    ) -> None:
        self._settings = settings = _resolved(settings)
        self._engine, self._options = engine or Engine(), replace(options or Options(), report=True)
        self._stopping = threading.Event()
        self._retry_at: dict[str, float] = {}
        self.spool = settings.spool or _default_spool(settings.output)
        self.port: int | None = None
        _check_folders(settings, self.spool)
        with ExitStack() as stack:
            self._spool = Spool(self.spool, settings.spool_limit, settings.patience)
            self._ledger = self._spool.ledger
            stack.callback(self._ledger.close)
            self._worker = Worker(scratch=self._spool.scratch)
            stack.callback(self._worker.close)
            self.device = self._worker.call(jobs.check, self._engine, self._options)
            self._write_index()
            self._watchers = [Watcher(self._spool.images, self._ledger, spooled=True)]
            if settings.watch:
                skip = (settings.output, self.spool)
                self._watchers.append(Watcher(settings.watch, self._ledger, skip=skip))
            if settings.listener:
                receiver = Receiver(settings.listener, self._spool, self._ledger)
                stack.callback(receiver.close)
                self.port = receiver.port
            self._opened = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._opened.close()

    def run(self) -> None:
        """Work until `stop`. The scan in hand is finished, and the others wait for the next run."""
        self._worker.call(jobs.warm_up, self._engine, self._options)
        log.info("ready")
        cleared = -self._settings.patience
        while not self._stopping.is_set():
            try:
                start = time.monotonic()
                if not self.step():  # a large tree is polled less often
                    self._stopping.wait(min(max(POLL_SECONDS, 10 * (time.monotonic() - start)), 1))
                if time.monotonic() - cleared > self._settings.patience:
                    cleared = time.monotonic()
                    self.clear_spool()
            except (ConnectomeError, OSError) as error:
                log.error("cannot keep the records (%s); trying again", _reason(error))
                self._stopping.wait(self._settings.patience)

    def stop(self) -> None:
        """Safe to call from another thread."""
        self._stopping.set()

    def step(self) -> bool:
        """Look for new input and deal with the job that has waited longest, if one is due."""
        now = time.time()  # before looking, so that a slow look is not mistaken for quiet
        for watcher in self._watchers:
            for _ in watcher.sweep():
                if self._stopping.is_set():
                    return False
        job = next((job for job in self._ledger.pending() if self._is_due(job, now)), None)
        if job is None:
            return False
        self._retry_at.pop(job.id, None)
        try:
            self._attend(job)
        except (ConnectomeError, OSError) as error:  # a full disk or a lost GPU: not the scan
            log.error("job %s: postponed (%s)", job.id, _reason(error))
            self._retry_at[job.id] = time.time() + self._settings.patience
        return True

    def _is_due(self, job: Job, now: float) -> bool:
        quiet, settings = now - job.changed, self._settings
        if quiet < settings.settle or now < self._retry_at.get(job.id, 0):
            return False
        if quiet >= settings.patience:
            return True
        if not looks_complete(job, self._ledger):
            self._ledger.excuse_pause(job)
            return False
        return quiet >= 2 * job.pause  # for a scanner that sends each volume as it is acquired

    def _attend(self, job: Job) -> None:
        found = gather(job, self._ledger, self._settings.watch)
        if found is None:
            self._ledger.rest(job)
        elif found.source["fingerprint"] == job.fingerprint and self._still_stands(job, found):
            log.info("job %s: a repeat, so nothing to do", job.id)
            self._ledger.rest(job)
        elif found.source.get("images", 0) < job.images:
            log.warning(
                "job %s: only %d images are here and its result had %d, so the result stays;"
                " send the whole series to replace it",
                *(job.id, found.source["images"], job.images),
            )
            self._ledger.rest(job)
        else:
            self._ledger.rest(job, **self._process(job, found))
            self._write_index()

    def _still_stands(self, job: Job, found: Input) -> bool:
        """Whether the job's last outcome is still there, or was that there is nothing to write."""
        return job.ignored or _holds(self._settings.output / str(job.folder), found.source)

    def _process(self, job: Job, found: Input) -> dict[str, Any]:
        """Bring the job's result up to date, and return what the ledger should know of it."""
        folder = self._settings.output / (job.folder or self._claim_name(job, found.name))
        start, ignored = time.monotonic(), None
        if not _holds(folder, found.source):  # it does if a kill came just after the last write
            if job.nifti:
                self._set_aside(folder)
            work = (self._engine, self._options, found.scan, folder, found.source, found.findings)
            try:
                ignored = self._worker.call(jobs.process, *work, timeout=self._settings.timeout)
            except CrashError as error:
                self._spool.clear_scratch()
                write_failure(folder, error.finding, self._options, found.source)
        if ignored:
            log.info("job %s: ignored, as %s", job.id, ignored)
            status, note, images = "ignored", ignored, 0
        else:
            for path in [*folder.iterdir(), folder, folder.parent]:
                flush(path)
            qc, images = read_record(folder)["qc"], found.source.get("images", 0)
            status, note = qc["status"], " ".join(finding["code"] for finding in qc["findings"])
            seconds = time.monotonic() - start
            log.info("job %s: %s in %.1f s%s", job.id, status, seconds, note and f" ({note})")
        return {
            "status": status,
            "note": note or None,
            "images": images,
            "finished": datetime.now(UTC).isoformat(timespec="seconds"),
            **{key: found.source.get(key) for key in ("fingerprint", "series_uid", "study_uid")},
        }

    def _claim_name(self, job: Job, wanted: str) -> str:
        """The name itself, unless it is too long or belongs to another job or to the user."""
        folder = self._settings.output / wanted[:50]
        free = not folder.exists() or jobs.recorded_source(folder).get("job") == job.id
        if free and folder.name == wanted and self._ledger.claim(job.id, wanted):
            return wanted
        self._ledger.claim(job.id, name := f"{folder.name}-{job.id}")
        return name

    def _set_aside(self, folder: Path) -> None:
        """A file name that is used again may be another person's scan, so keep the old result."""
        if (folder / "connectome.tsv").exists():
            time_made = datetime.fromtimestamp((folder / RECORD).stat().st_mtime, UTC)
            (folder.parent / SUPERSEDED).mkdir(exist_ok=True)
            folder.rename(
                folder.parent / SUPERSEDED / f"{folder.name}-{time_made:%Y%m%dT%H%M%S.%f}"
            )

    def _write_index(self) -> None:
        index = self._settings.output / INDEX
        write_text(index, format_table(INDEX_COLUMNS, self._ledger.index()))

    def clear_spool(self) -> None:
        """Delete the received images that `keep_days` no longer keeps."""
        if self._settings.keep_days is not None:
            seconds = max(self._settings.keep_days * 86400, self._settings.patience)
            if count := self._spool.delete_older(seconds):
                log.info("deleted %d received images of finished series", count)


def _resolved(settings: Settings) -> Settings:
    paths = {name: getattr(settings, name) for name in ("output", "watch", "spool")}
    resolved: dict[str, Any] = {name: Path(path).resolve() for name, path in paths.items() if path}
    return replace(settings, **resolved)


def _default_spool(output: Path) -> Path:
    return user_state_path("connectome-edge").resolve() / f"spool-{opaque(bytes(output))}"


def _check_folders(settings: Settings, spool: Path) -> None:
    watch, output, index = settings.watch, settings.output, settings.output / INDEX
    if not (watch or settings.listener):
        raise InputError("there is nothing to serve; give --watch, --dicom-port or both")
    if watch and not watch.is_dir():
        raise InputError(f"{watch} is not a folder, so it cannot be watched")
    if watch == output:
        raise InputError("the results need another folder than the watched one")
    if spool.is_relative_to(output) or any(p and p.is_relative_to(spool) for p in (watch, output)):
        raise InputError(
            f"the spool {spool} holds patient details, so it must lie apart from the results"
            " and not contain the watched folder; choose another with --spool"
        )
    if index.exists() and not index.read_bytes().startswith("\t".join(INDEX_COLUMNS).encode()):
        raise InputError(f"{index} is not the service's own; move it, or choose another folder")


def _holds(folder: Path, source: dict[str, Any]) -> bool:
    """Whether a folder has the verdict on this input, and not a failure that may pass."""
    if jobs.recorded_source(folder) != source:
        return False
    codes = {finding["code"] for finding in read_record(folder)["qc"]["findings"]}
    return codes.isdisjoint(("interrupted", "error", "crashed", "refused"))


def _reason(error: Exception) -> str:
    """An error's cause without its file name, which can be a patient's."""
    if isinstance(error, InputError | OSError):
        return as_finding(error).cause
    return str(error)
