"""The Template Network: from the anatomical matrix to node features and a first adjacency."""

import torch
from torch import Tensor, nn

from connectome_runtime.inference.features import COLUMNS, NODES
from connectome_training.diffuser.attention import Attention

FEATURES = 80
INPUT_NOISE = 0.5  # in standard deviations; with few people, exact values would name the person
WEIGHT_SCALE = 0.1  # likewise for the measured weights, which are a fingerprint


class Standardise(nn.Module):
    """Each entry of the anatomical matrix in standard deviations from its region's mean."""

    centre: Tensor
    scale: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(NODES, len(COLUMNS)))
        self.register_buffer("scale", torch.ones(len(COLUMNS)))

    def adapt(self, anatomy: Tensor) -> None:
        """Take the means and deviations from training examples. A constant column is ignored."""
        self.centre = anatomy.mean(0)
        deviation = (anatomy - self.centre).square().mean((0, 1)).sqrt()
        self.scale = torch.where(deviation > 1e-4, 1 / deviation, 0.0)
        self.scale[:NODES] *= WEIGHT_SCALE

    def forward(self, anatomy: Tensor) -> Tensor:
        scores = ((anatomy - self.centre) * self.scale).clamp(-4, 4)
        if self.training:
            scores = scores + INPUT_NOISE * torch.randn_like(scores[:, :1])
        return scores


class AttentionBlock(nn.Module):
    """Self-attention among the regions, then the sigmoid gate of algorithm 1."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.attention = Attention(width)
        self.gate = nn.Linear(width, width)
        nn.init.constant_(self.gate.bias, 2.0)

    def forward(self, regions: Tensor) -> Tensor:
        regions = self.attention(regions)
        return regions * self.gate(regions).sigmoid()


class TemplateNetwork(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            nn.Conv1d(len(COLUMNS), width, 1),
            nn.SiLU(),
            nn.Conv1d(width, width, 3, padding=1, groups=width),
            nn.Conv1d(width, width, 1),
            nn.SiLU(),
        )
        self.position = nn.Parameter(0.1 * torch.randn(NODES, width))
        self.blocks = nn.Sequential(*(AttentionBlock(width) for _ in range(3)))
        self.features = nn.Linear(width, FEATURES)
        self.projection = nn.Sequential(nn.Linear(FEATURES, 16), nn.Dropout(0.1))

    def forward(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Features [batch, 90, 80] and a symmetric adjacency [batch, 90, 90]."""
        features = self.features(self.blocks(self.convolutions(scores.mT).mT + self.position))
        projected = self.projection(features)
        return features, projected @ projected.mT / 4
