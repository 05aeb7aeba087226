"""How a trained model describes itself for export."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.runner import Runner

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class GraphRecipe:
    """A module that takes `inputs` in order and returns a tensor, or a tuple, named `outputs`.

    The first axis of every output, and of every input but the `shared` ones, is the batch, whose
    items must not affect each other. All other sizes are fixed.
    """

    module: "torch.nn.Module"
    inputs: Mapping[str, "torch.Tensor"]  # realistic examples: ONNX is checked on them, not stored
    outputs: tuple[str, ...]
    shared: tuple[str, ...] = ()
    per_step: tuple[str, ...] = ()  # if it is a loop's step, the inputs that differ at each


@dataclass(frozen=True, eq=False)
class Recipe:
    kind: str  # "diffuser", "gtg" or "classifier"
    nodes: int  # of the matrices that it takes
    graphs: Mapping[str, GraphRecipe]
    # Uses the model as the runtime does. It is called with PyTorch behind the runner, then with
    # ONNX Runtime, and the arrays that it returns must agree.
    end_to_end: Callable[[Bundle, Runner], Mapping[str, np.ndarray]]
    metadata: Mapping[str, Any] = field(default_factory=dict)  # JSON, with "trained_on"
    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
