"""The participant level: every scan of a cohort, on this machine's cores or on a Dask cluster."""

import shutil
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from connectome_runtime.cohort.dataset import BidsScan
from connectome_runtime.cohort.derivatives import publish, record_path
from connectome_runtime.errors import ConnectomeError, InputError
from connectome_runtime.findings import Finding
from connectome_runtime.io.reporting import write_failure
from connectome_runtime.io.results import RECORD, Record, as_finding, is_current, read_record
from connectome_runtime.options import Options
from connectome_runtime.threads import thread_count
from connectome_runtime.worker import CrashError, Engine, Worker, guarded

# Numba's default threading layer aborts a process in which two threads run kernels at once.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Task:
    scan: BidsScan
    output: Path
    engine: Engine
    options: Options
    force: bool


@dataclass(frozen=True)
class Outcome:
    scan: BidsScan
    status: str  # pass, warn or fail
    causes: tuple[str, ...] = ()  # of a failure
    skipped: bool = False  # its result was there and still current


def process_cohort(
    scans: Sequence[BidsScan],
    output: Path,
    engine: Engine | None = None,
    options: Options | None = None,
    *,
    jobs: int = 1,
    client: Any = None,
    force: bool = False,
) -> Iterator[Outcome]:
    """Write each scan's derivatives, yielding its outcome as it ends. A bad scan is an outcome.

    The work is done by `jobs` processes here, or by the workers of a Dask `client`.
    """
    engine, options = engine or Engine(), options or Options()
    engine = replace(engine, bundle=engine.bundle and Path(engine.bundle).absolute())
    options = replace(options, atlas=options.atlas and Path(options.atlas).absolute(), report=True)
    tasks = [Task(scan, Path(output).absolute(), engine, options, force) for scan in scans]
    return _on_cluster(tasks, client) if client else _on_this_machine(tasks, jobs)


def _on_this_machine(tasks: list[Task], jobs: int) -> Iterator[Outcome]:
    jobs = max(min(jobs, len(tasks)), 1)
    workers = [Worker(threads=max(thread_count() // jobs, 1)) for _ in range(jobs)]
    idle: SimpleQueue[Worker] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def run(task: Task) -> Outcome:
        worker = idle.get()
        try:
            return worker.call(_process, task)
        except CrashError as error:
            return _fail(task, error.finding)
        finally:
            idle.put(worker)

    pool = ThreadPoolExecutor(jobs)
    try:
        for future in as_completed([pool.submit(run, task) for task in tasks]):
            yield future.result()
    finally:
        pool.shutdown(cancel_futures=True)  # lets the scans in hand finish
        for worker in workers:
            worker.close()


def _on_cluster(tasks: list[Task], client: Any) -> Iterator[Outcome]:
    import distributed

    futures = {client.submit(guarded, _process, task, pure=False): task for task in tasks}
    try:
        for future in distributed.as_completed(list(futures), loop=client.loop):
            try:
                yield future.result()
            except distributed.KilledWorker:
                yield _fail(futures[future], CrashError("its Dask workers kept dying").finding)
            except CrashError as error:
                yield _fail(futures[future], error.finding)
    except CancelledError as error:
        raise ConnectomeError("the Dask scheduler has gone; run again to do the rest") from error
    finally:
        for future in futures:
            future.release()


def _process(task: Task) -> Outcome:
    """Runs in a worker. Only a fault that would spoil every scan is raised."""
    scan = task.scan
    with _ONE_AT_A_TIME:
        pipeline = task.engine.pipeline(task.options)
        if scan.fault:
            return _fail(task, as_finding(scan.fault))
        options = replace(task.options, bval=scan.bval, bvec=scan.bvec)
        with suppress(InputError, OSError):  # the run will meet the same fault, and record it
            record = None if task.force else _whole_record(record_path(task.output, scan))
            if record and is_current(record, pipeline.fingerprint(scan.path, options)):
                return _outcome(scan, record, skipped=True)
        try:
            with _draft(task) as draft:
                try:
                    pipeline.run(scan.path, draft, options, source={"scan": scan.stem})
                except InputError:
                    if not (draft / RECORD).exists():
                        raise
                return _publish(task, draft)
        except (InputError, OSError) as error:
            return _fail(task, as_finding(error))


def _fail(task: Task, finding: Finding) -> Outcome:
    with suppress(InputError, OSError), _draft(task) as draft:
        write_failure(draft, finding, task.options, {"scan": task.scan.stem})
        _publish(task, draft)
    return Outcome(task.scan, "fail", (f"{finding.cause}; {finding.remedy}",))


def _publish(task: Task, draft: Path) -> Outcome:
    outcome = _outcome(task.scan, read_record(draft))
    publish(draft, task.output, task.scan, task.options.atlas)
    return outcome


@contextmanager
def _draft(task: Task) -> Iterator[Path]:
    """A hidden place for the plain result. Its name is fixed, so a rerun clears up after a kill."""
    folder = task.output / task.scan.folder / f".{task.scan.stem}.draft"
    shutil.rmtree(folder, ignore_errors=True)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _whole_record(path: Path) -> Record | None:
    record = read_record(path) if path.exists() else None
    whole = record and all(path.with_name(name).exists() for name in record["outputs"])
    return record if whole else None


def _outcome(scan: BidsScan, record: Record, skipped: bool = False) -> Outcome:
    failures = [finding for finding in record["qc"]["findings"] if finding["severity"] == "fail"]
    causes = tuple(f"{finding['cause']}; {finding['remedy']}" for finding in failures)
    return Outcome(scan, record["qc"]["status"], causes, skipped)
