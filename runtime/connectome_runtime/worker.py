"""A warm pipeline in a process of its own, so that no scan can take its caller down."""

import multiprocessing
import os
import signal
import tempfile
import threading
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from connectome_runtime.errors import ConnectomeError
from connectome_runtime.findings import Finding, Severity
from connectome_runtime.options import Options

if TYPE_CHECKING:
    from connectome_runtime.pipeline import Pipeline

T = TypeVar("T")


class CrashError(ConnectomeError):
    """The work on a scan killed its process, ran out of time or met a fault in this program."""

    @property
    def finding(self) -> Finding:
        return Finding("crashed", Severity.FAIL, str(self), "connectome-run on it shows more")


@dataclass(frozen=True)
class Engine:
    """The arguments of `Pipeline`, in a form that can be sent to another process."""

    bundle: Path | None = None
    device: str = "auto"
    fp16: bool = False

    def pipeline(self, options: Options) -> "Pipeline":
        """This process's warm pipeline. Raises what would spoil every scan, such as a bad atlas."""
        return _pipeline(self, options.atlas)


class Worker:
    """Calls functions in one child process, and starts another when that one is lost.

    `threads` bounds the child's threads, and `scratch` takes its temporary files.
    """

    def __init__(self, threads: int | None = None, scratch: Path | None = None) -> None:
        self._setup = (threads, scratch)
        self._child: tuple[BaseProcess, Connection] | None = None

    def call(self, function: Callable[..., T], *arguments: Any, timeout: float | None = None) -> T:
        """What the function returns. Of its errors, a ConnectomeError or OSError is raised here."""
        for _ in range(2):  # the first death may be another's doing, such as the memory killer's
            process, pipe = self._child = self._child or self._start()
            try:
                pipe.send((function, arguments))
                if not pipe.poll(timeout):
                    self.close()
                    raise CrashError(f"the work was stopped after {timeout:g} s")
                answer, error = pipe.recv()
            except (EOFError, OSError):
                self.close()
                continue
            if error is not None:
                raise error
            return answer
        raise CrashError(f"the process that worked on it died twice (status {process.exitcode})")

    def close(self) -> None:
        if self._child is not None:
            (process, pipe), self._child = self._child, None
            process.kill()
            process.join()
            pipe.close()

    def _start(self) -> tuple[BaseProcess, Connection]:
        context = multiprocessing.get_context("spawn")  # threads and CUDA do not survive a fork
        ours, theirs = context.Pipe()
        process = context.Process(target=_answer, args=(theirs, *self._setup), daemon=True)
        process.start()
        theirs.close()
        return process, ours


def guarded(function: Callable[..., T], *arguments: Any) -> T:
    """Call the function, with any unforeseen error turned into a CrashError."""
    try:
        return function(*arguments)
    except (ConnectomeError, OSError):
        raise
    except Exception as error:  # its text may quote a header, so only its kind and place are told
        frame = traceback.extract_tb(error.__traceback__)[-1]
        place = f"{Path(frame.filename).name}, line {frame.lineno}"
        raise CrashError(f"an unforeseen {type(error).__name__} arose in {place}") from None


@lru_cache(maxsize=1)
def _pipeline(engine: Engine, atlas: Path | None) -> "Pipeline":
    from connectome_runtime.io.user_atlas import read_atlas
    from connectome_runtime.pipeline import Pipeline

    if atlas:
        read_atlas(atlas)
    return Pipeline(engine.bundle, engine.device, engine.fp16)


def _answer(pipe: Connection, threads: int | None, scratch: Path | None) -> None:
    # A terminal signals the whole group, but when to stop is for the parent to decide.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=_die_with_parent, daemon=True).start()
    warnings.simplefilter("ignore")  # those of readers quote file names and headers
    if threads is not None:
        os.environ["NUMBA_NUM_THREADS"] = str(threads)
    if scratch is not None:
        tempfile.tempdir = str(scratch)
    while True:
        try:
            function, arguments = pipe.recv()
        except EOFError:
            return
        try:
            pipe.send((guarded(function, *arguments), None))
        except (ConnectomeError, OSError) as error:
            pipe.send((None, error))


def _die_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
