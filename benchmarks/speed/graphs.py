"""connectome-graph, the ten metrics and GraphTreeGen's training."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from tests.gtg import reference

from benchmarks.common import command, peak_and_seconds, seconds
from benchmarks.gtg import cost, tasks
from connectome_runtime.analysis.metrics import score
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.gtg import GraphTreeGen
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_training.gtg.config import Settings
from connectome_training.gtg.data import Graphs
from connectome_training.gtg.model import Networks
from connectome_training.gtg.train import train


def rows(many: int = 10_000, largest: int = 1000) -> Iterator[tuple[str, str, str]]:
    skoch = tasks.load("skoch_aal90", "sc").train.source
    large = tasks.load("ucla_autism264", "sc").train.source
    with tempfile.TemporaryDirectory() as folder:
        stack, output = Path(folder, "stack.npy"), Path(folder, "out")
        for count in (1, many):
            np.save(stack, np.resize(skoch, (count, 90, 90)))
            peak, elapsed = peak_and_seconds(command("connectome-graph", stack, "-o", output))
            note = f"{peak:.0f} MB; the input is {stack.stat().st_size / 1e6:.3g} MB"
            yield f"`connectome-graph`, {count:,} x 90 nodes, cold", f"{elapsed:.2f} s", note

    model = GraphTreeGen.load(Bundle.load(), CpuRunner())
    yield "Review of one connectome, warm", _ms(seconds(lambda: model.review(skoch[0]))), ""

    for graphs in (tasks.load("abide_morph35", "view0").train.source, skoch, large):
        ours = seconds(lambda g=graphs: score(g[1:], g[:-1]), 1) / (len(graphs) - 1)
        theirs = seconds(lambda g=graphs: reference.score(g[1], g[0]), 1, len(graphs[0]) < 50)
        note = f"networkx {_ms(theirs)}: {theirs / ours:.0f} times as long"
        yield f"Ten metrics, a pair of {len(graphs[0])} nodes", _ms(ours), note

    total, _, megabytes = cost.measure(
        tasks.load("abide_morph35", "view0", only="ASD").train.source
    )
    ours = f"{total:.1f} CPU s, {megabytes:.0f} MB above imports"
    yield "`connectome-train gtg`, the paper's task", ours, "authors' code: 184 CPU s, 200 MB"

    for graphs in (large[:8], tasks.simulated(3, largest)):
        model = Networks.restore(train(Graphs.of(graphs), Settings(epochs=0))).in_pytorch()
        elapsed = seconds(lambda m=model, g=graphs: m.apply(g), 1) / len(graphs)
        yield f"Reconstructing a graph of {len(graphs[0]):,} nodes", _ms(elapsed), "in PyTorch"


def _ms(elapsed: float) -> str:
    return f"{1e3 * elapsed:,.1f} ms"
