"""Opening a bundle, choosing a device, and export."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tests.diffuser.support import untrained

from benchmarks.common import command, peak_and_seconds, seconds
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.devices import choose
from connectome_runtime.inference.onnx_cpu import CpuRunner


def rows() -> Iterator[tuple[str, str, str]]:
    bundle = Bundle.load()

    def open_graphs() -> None:
        runner = CpuRunner()
        for graph in bundle.graphs():
            runner.session(graph)

    for what, work, note in (
        ("Load the shipped bundle", Bundle.load, "every file is hashed"),
        ("Choose a device", partial(choose, "auto", bundle), choose("auto", bundle).description),
        ("Open its graphs", open_graphs, f"{len(bundle.graphs())} ONNX Runtime sessions"),
    ):
        yield what, f"{seconds(work) * 1000:.1f} ms", note

    with tempfile.TemporaryDirectory() as name:
        checkpoint = Path(name, "edge.pt")
        untrained().save(checkpoint)
        line = command("connectome-export", checkpoint, "-o", Path(name, "bundle"))
        peak, took = peak_and_seconds(line)
        yield (
            "connectome-export, `edge` diffuser, cold",
            f"{took:.1f} s, {peak:.0f} MB",
            "mostly PyTorch's import and tracing; includes the comparison with it",
        )
