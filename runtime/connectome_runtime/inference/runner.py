"""The one interface through which graphs are run, whatever runs them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from math import prod

import numpy as np

from connectome_runtime.inference.bundle import Graph, Port

Arrays = dict[str, np.ndarray]

NEXT = "next_"  # a loop feeds the output "next_x" to the input "x"
WHOLE = "whole_"  # in the graph of a whole loop, before the names of all but the constants
LARGEST_BATCH = 64
BATCH_VALUES = 1 << 19  # input numbers in one batch, which bounds the memory that a stack needs


class Session(ABC):
    """One graph, ready to run. Its arrays are contiguous, and of the right shapes and types."""

    @abstractmethod
    def run(self, inputs: Arrays) -> Arrays: ...

    @abstractmethod
    def loop(self, state: Arrays, constants: Arrays, per_step: Arrays) -> Arrays: ...


class Runner(ABC):
    """Runs graphs on batches of any length, opening each on first use. Not for several threads.

    A batched input of length 1 serves every item of the batch. Results belong to the caller.
    """

    # Whether a session serves one batch size alone. Batches are then padded to a power of two.
    # Otherwise there is one session for single items, and one for all longer batches.
    fixed_batches = False

    def __init__(self) -> None:
        self._sessions: dict[tuple[str, int], Session] = {}

    def run(self, graph: Graph, inputs: Mapping[str, np.ndarray]) -> Arrays:
        """The graph's outputs by name."""
        return self._in_batches(graph, inputs, {}, lambda session, part, _: session.run(part))

    def loop(
        self,
        graph: Graph,
        state: Mapping[str, np.ndarray],
        constants: Mapping[str, np.ndarray],
        per_step: Mapping[str, np.ndarray],
    ) -> Arrays:
        """The state after one run of the graph for each row of the `per_step` arrays.

        The three mappings together hold the graph's inputs. Each step replaces the state "x" by
        the output "next_x". The `per_step` arrays have the step as an added first axis.
        """
        lengths = {len(array) for array in per_step.values()}
        if len(lengths) != 1 or 0 in lengths:
            raise ValueError(f"{graph.name}: per_step needs arrays of one length, above zero")

        def work(session: Session, part: Arrays, steps: Arrays) -> Arrays:
            return session.loop(
                {name: part[name] for name in state},
                {name: part[name] for name in constants},
                steps,
            )

        return self._in_batches(graph, {**state, **constants}, per_step, work)

    def session(self, graph: Graph, batch: int = 1) -> Session:
        """Open a graph ahead of its use."""
        key = (graph.file.sha256, batch if self.fixed_batches else min(batch, 2))
        if key not in self._sessions:
            self._sessions[key] = self._open(graph, batch)
        return self._sessions[key]

    @abstractmethod
    def _open(self, graph: Graph, batch: int) -> Session: ...

    def _in_batches(
        self,
        graph: Graph,
        inputs: Mapping[str, np.ndarray],
        per_step: Mapping[str, np.ndarray],
        work: Callable[[Session, Arrays, Arrays], Arrays],
    ) -> Arrays:
        total = _count_items(graph, inputs, per_step)
        batch = min(1 << (total - 1).bit_length(), _largest_batch(graph))
        session = self.session(graph, batch)
        results: Arrays = {}
        for start in range(0, total, batch):
            items = np.arange(start, start + batch)[: None if self.fixed_batches else total - start]
            outputs = work(
                session,
                {name: _take(x, graph.inputs[name], items, 0) for name, x in inputs.items()},
                {name: _take(x, graph.inputs[name], items, 1) for name, x in per_step.items()},
            )
            for name, output in outputs.items():
                if name not in results:
                    results[name] = np.empty((total, *output.shape[1:]), output.dtype)
                results[name][start : start + batch] = output[: total - start]
        return results


def _count_items(
    graph: Graph, inputs: Mapping[str, np.ndarray], per_step: Mapping[str, np.ndarray]
) -> int:
    """The length of the batch. A GPU would read past an array of the wrong shape, so check each."""
    if sorted([*inputs, *per_step]) != sorted(graph.inputs):
        raise ValueError(f"{graph.name} takes {list(graph.inputs)}, not {[*inputs, *per_step]}")
    shapes = {name: np.shape(array) for name, array in inputs.items()}
    shapes |= {name: np.shape(array)[1:] for name, array in per_step.items()}
    batched = [shape for name, shape in shapes.items() if shape and graph.inputs[name].batched]
    total = max([1, *(shape[0] for shape in batched)])
    for name, port in graph.inputs.items():
        if shapes[name] not in (port.shape_at(1), port.shape_at(total)):
            raise ValueError(
                f"{graph.name}: {name} has shape {shapes[name]}, not {port.shape_at(total)}"
            )
    return total


def _largest_batch(graph: Graph) -> int:
    """A power of two, so that few sessions serve stacks of every length."""
    values = sum(prod(port.shape) for port in graph.inputs.values() if port.batched)
    return min(LARGEST_BATCH, 1 << (max(1, BATCH_VALUES // values).bit_length() - 1))


def _take(array: np.ndarray, port: Port, items: np.ndarray, axis: int) -> np.ndarray:
    """Some items of an input, the last standing in for those past the end."""
    if port.batched:
        array = np.take(array, items, axis, mode="clip")
    return np.asarray(array, port.dtype, order="C")
