"""A service whose pipeline only takes notes, and whose clock the test sets."""

import threading
import time
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from pynetdicom.transport import AssociationServer

from connectome_runtime.io.results import FORMAT_VERSION, publishing, write_record
from connectome_runtime.service import ledger, server, spool, watcher
from connectome_runtime.service.settings import Listener, Settings
from connectome_runtime.worker import Engine, Worker, guarded


class Bench:
    def __init__(self, folder):
        self.watch, self.output, self.spool = (folder / name for name in ("in", "out", "spool"))
        self.watch.mkdir()
        self.backend = SimpleNamespace(description="notes")
        self.runs = []  # of the pipeline, each as its `source`
        self.faults = []  # for the next runs to raise
        self.now = time.time()
        self._open = ExitStack()

    def run(self, path, folder, options, source, findings):
        if self.faults:
            raise self.faults.pop(0)
        self.runs.append(source)
        codes = [{"code": finding.code} for finding in findings]
        qc = {"status": "warn" if findings else "pass", "findings": codes}
        with publishing(folder) as staging:
            (staging / "connectome.tsv").write_text(str(len(self.runs)))
            record = {"format_version": FORMAT_VERSION, "qc": qc, "source": source}
            write_record(staging, record, ["connectome.tsv"])

    def start(self, **changes):
        self.stop()
        usual = {"watch": self.watch, "listener": Listener(0), "spool": self.spool}
        settings = Settings(self.output, **usual | changes)
        self.service = self._open.enter_context(server.Service(settings))
        self.port = self.service.port
        return self

    def stop(self):
        self._open.close()

    def wait(self, seconds=3):
        """Let the service see what has come, then let time pass and work be done."""
        self.until_senders_leave()
        self.service.step()
        self.now += seconds
        while self.service.step():
            pass

    def until_senders_leave(self):
        for thread in threading.enumerate():
            if "AcceptorThread" in thread.name and thread.acceptor.port == self.port:
                thread.join(0.3)

    def index(self):
        header, *rows = (self.output / "index.tsv").read_text().splitlines()
        return [dict(zip(header.split("\t"), row.split("\t"), strict=True)) for row in rows]


@pytest.fixture
def bench(tmp_path, monkeypatch):
    bench = Bench(tmp_path)
    clock = SimpleNamespace(time=lambda: bench.now, monotonic=time.monotonic)
    for module in (ledger, server, spool):
        monkeypatch.setattr(module, "time", clock)
    monkeypatch.setattr(watcher, "QUIET_BUDGET", 60)
    monkeypatch.setattr(AssociationServer.serve_forever, "__defaults__", (0.02,))  # to stop sooner
    monkeypatch.setattr(AssociationServer, "service_actions", lambda _: None)
    monkeypatch.setattr(Engine, "pipeline", lambda *_: bench)
    monkeypatch.setattr(Worker, "call", lambda _, *work, timeout=None: guarded(*work))
    yield bench
    bench.stop()
