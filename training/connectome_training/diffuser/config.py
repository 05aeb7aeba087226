"""The presets."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Config:
    """The defaults are the `edge` preset."""

    template_width: int = 32
    edge_width: int = 32
    widths: tuple[int, ...] = (8, 16, 16, 32)  # of the U-Net's four levels
    convolutions: int = 1  # in each level
    instance_norm: bool = False
    gcn_layers: int = 3
    classes: tuple[str, ...] = ()  # diagnoses; without any there is no classifier
    emphasis: float = 0.45  # trades agreement with this scan for agreement with the person's others
    geodesic_weight: float = 0.1
    classification_weight: float = 0.2
    epochs: int = 4
    batch_size: int = 8
    learning_rate: float = 4e-3


PRESETS = {
    "edge": Config(),
    "paper": Config(
        template_width=128,
        edge_width=64,
        widths=(64, 128, 256, 512),
        convolutions=2,
        instance_norm=True,
        emphasis=0.0,
        geodesic_weight=1.0,
        classification_weight=1.0,
        epochs=300,
        batch_size=4,
        learning_rate=1e-4,
    ),
}
