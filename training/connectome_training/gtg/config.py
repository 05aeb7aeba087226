"""What can be set in GraphTreeGen, and the two presets."""

from dataclasses import dataclass, field

from connectome_runtime.inference.subtrees import Subtrees


@dataclass(frozen=True)
class Settings:
    subtrees: Subtrees = field(default_factory=Subtrees)
    embedding: int = 16  # numbers a node
    hidden: int = 32
    layers: int = 2
    # Closed-form linear paths beside the networks, weighted convolutions and skip connections.
    extended: bool = True
    structure_branch: bool = True
    weight_branch: bool = True

    structure_loss: float = 1.0  # the paper's alpha
    weight_loss: float = 1.0  # and beta
    epochs: int | None = None  # by default, as many as make about `steps`
    steps: int = 400
    batch_size: int = 8
    learning_rate: float = 6e-3
    seed: int = 0


PRESETS = {
    "edge": Settings(),
    "paper": Settings(
        Subtrees(branches=None),
        extended=False,
        structure_loss=10.0,
        weight_loss=5.0,
        epochs=50,
        batch_size=1,  # the paper says 8, but its results come from a step after every graph
        learning_rate=1e-3,
    ),
}
