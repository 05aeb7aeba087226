"""A runner that believes a GPU only after comparing it with the CPU."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from connectome_runtime.errors import DeviceError
from connectome_runtime.inference.bundle import Graph
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_runtime.inference.parity import HALF_TOLERANCE, TOLERANCE, worst
from connectome_runtime.inference.runner import Arrays, Runner, Session


class Mismatch(DeviceError):
    """A GPU's answer is not the CPU's."""


class GpuRunner(Runner):
    """Compares each session's first answer with the CPU's, and raises `Mismatch` if they differ."""

    fixed_batches = True

    def __init__(
        self, open_session: Callable[[Graph, int], Session], version: str, fp16: bool
    ) -> None:
        super().__init__()
        self._open_session = open_session
        self.version, self.fp16 = version, fp16  # the library's name and version
        self.tolerance = HALF_TOLERANCE if fp16 else TOLERANCE
        # By graph and batch size. What is listed here is not compared again.
        self.deviations: dict[str, float] = {}

    def _open(self, graph: Graph, batch: int) -> Session:
        session = self._open_session(graph, batch)
        return _Checked(session, graph, batch, self.fp16 and graph.takes_fp16, self.deviations)


@dataclass(frozen=True, eq=False)
class _Checked(Session):
    session: Session
    graph: Graph
    batch: int
    fp16: bool
    deviations: dict[str, float] = field(repr=False)

    def run(self, inputs: Arrays) -> Arrays:
        return self._answer(lambda session: session.run(inputs))

    def loop(self, state: Arrays, constants: Arrays, per_step: Arrays) -> Arrays:
        return self._answer(lambda session: session.loop(state, constants, per_step))

    def _answer(self, work: Callable[[Session], Arrays]) -> Arrays:
        found = work(self.session)
        name = f"{self.graph.name} {self.graph.file.sha256[:12]} batch {self.batch}"
        # FP16 may overflow on any input, however well the earlier ones went.
        if name in self.deviations and all(np.isfinite(array).all() for array in found.values()):
            return found
        expected = work(CpuRunner().session(self.graph, self.batch))
        # A second call takes another route, through the captured CUDA graph.
        deviation, output = max(worst(found, expected), worst(work(self.session), expected))
        limit = HALF_TOLERANCE if self.fp16 else TOLERANCE
        if deviation > limit:
            raise Mismatch(
                f"the GPU's {output} from {self.graph.name} differs from the CPU's by"
                f" {deviation:.2g} of its largest value (limit {limit:g}); "
                + ("leave out --fp16" if self.fp16 else "use --device cpu")
            )
        self.deviations[name] = deviation
        return found
