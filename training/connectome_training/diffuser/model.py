"""ConnectomeDiffuser: its parts joined, and the three-part loss that trains them together."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, mse_loss

from connectome_runtime.imaging.atlas import aal90
from connectome_runtime.inference.diffuser import SIGNAL, TRAINED_STEPS, levels, plan
from connectome_runtime.inference.features import NODES
from connectome_runtime.scan import Grid
from connectome_training.checkpoint import Checkpoint
from connectome_training.classifier.model import GraphClassifier
from connectome_training.diffuser.autoencoder import LATENT, Decoder, LatentEncoder
from connectome_training.diffuser.config import Config
from connectome_training.diffuser.edges import EdgeNetwork
from connectome_training.diffuser.geodesic import MetricField
from connectome_training.diffuser.template import FEATURES, Standardise, TemplateNetwork
from connectome_training.diffuser.unet import Condition, Conditioner, UNet

Batch = Mapping[str, Tensor]

DIVERGENCE_WEIGHT = 0.1
VARIANCE_WEIGHT = 0.05
STEADY_SHARE = 0.3
LABEL_DROPOUT = 0.5  # inference never knows the diagnosis, so training often hides it


class ConnectomeDiffuser(nn.Module):
    prior: Tensor
    calibration: Tensor
    signal: Tensor

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        centres = torch.tensor(aal90().centres, dtype=torch.float32)
        self.standardise = Standardise()
        self.template = TemplateNetwork(config.template_width)
        self.metric = MetricField(FEATURES, centres)
        self.edges = EdgeNetwork(config.edge_width, centres)
        self.encoder = LatentEncoder(config.edge_width)
        self.conditioner = Conditioner(config)
        self.unet = UNet(config)
        self.decoder = Decoder(config.edge_width)
        if config.classes:
            self.classifier = GraphClassifier(
                NODES, FEATURES + NODES, len(config.classes), layers=config.gcn_layers
            )
        self.register_buffer("prior", torch.zeros(4, NODES, NODES))
        self.register_buffer("calibration", torch.ones(()))
        self.register_buffer("signal", torch.tensor(SIGNAL, dtype=torch.float32), persistent=False)

    def describe(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The node features and the initial adjacency."""
        return self.template(self.standardise(batch["anatomy"]))

    def encode(self, batch: Batch, features: Tensor, adjacency: Tensor) -> tuple[Tensor, Condition]:
        """All that precedes the loop. Only training gives a batch its own "prior" and "shown"."""
        anatomy = batch["anatomy"]
        prior = batch.get("prior", self.prior[None]).expand(anatomy.shape[0], -1, -1, -1)
        shown = batch.get("shown", torch.zeros_like(anatomy[:, 0, 0], dtype=torch.long))
        scores = self.standardise(anatomy)
        edges = self.edges(anatomy, scores, batch["tracts"], prior, features, adjacency)
        estimate = self.edges.pairs.matrices(edges[:, 0]).detach()
        matrices = (
            estimate / 3,
            anatomy[..., :NODES] - estimate,
            prior[:, 0] - estimate,
            adjacency,
        )
        return edges, self.conditioner(matrices, features, shown, self.unet.middle.cross)

    def decode(self, latent: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """Mean and variance of log(1 + weight). Training omits the emphasis, or would undo it."""
        mean, variance = self.decoder(latent, edges)
        return mean + self.config.emphasis * self.edges.pairs.matrices(edges[:, 2]), variance

    def classify(self, edges: Tensor, features: Tensor) -> Tensor:
        """Logits from the first estimate, which neither the label nor the target has touched."""
        estimate = self.edges.pairs.matrices(edges[:, 0])
        # A mean over the nodes forgets which is which, but not if each carries its row of edges.
        nodes = torch.cat([features, 3 * (estimate - self.prior[0])], -1)
        return self.classifier(estimate.square() / 200, nodes)

    def step(
        self, latent: Tensor, noise: Tensor, mix: Tensor, bias: Tensor, condition: Condition
    ) -> Tensor:
        """One step of `plan`."""
        return mix[0] * latent + mix[1] * self.unet(latent, bias, condition) + noise

    def denoise(self, condition: Condition, steps: int, samples: int) -> Tensor:
        """Latents [batch * (1 + samples), ...]: each scan's steady one, then its draws."""
        count, device = len(condition.keys), self.signal.device
        start, per_step = plan(steps, samples, LATENT, np.random.default_rng(0))
        condition = Condition(*(part.repeat_interleave(samples + 1, 0) for part in condition))
        biases = self.unet.step_biases(torch.tensor(levels(steps), device=device))
        latent = torch.tensor(start, device=device).repeat(count, 1, 1, 1)
        noises, mixes = (torch.tensor(per_step[name], device=device) for name in ("noise", "mix"))
        for noise, mix, bias in zip(noises, mixes, biases, strict=True):
            latent = self.step(latent, noise.repeat(count, 1, 1, 1), mix, bias, condition)
        return latent

    def diffusion_loss(self, latent: Tensor, condition: Condition) -> Tensor:
        """Equation 7, on the velocity.

        Some examples get neither noise nor latent as input. From those the denoiser learns to lead
        the noise-free path to the mean; left alone, that path ends at the mode, which is lower.
        """
        level = torch.randint(1, TRAINED_STEPS + 1, (len(latent),), device=latent.device)
        signal = self.signal[level].view(-1, 1, 1, 1)
        noisy = torch.rand_like(signal) > STEADY_SHARE
        noise = torch.randn_like(latent) * noisy
        kept, lost = signal.sqrt(), (1 - signal).sqrt()
        found = self.unet(
            noisy * kept * latent + lost * noise, self.unet.step_biases(level), condition
        )
        return mse_loss(found, kept * noise - lost * latent)

    def losses(self, batch: Batch) -> dict[str, Tensor]:
        """Equation 9, with the terms that train the decoder. A "label" of -1 is unknown."""
        label, known = batch["label"], batch["target"].isfinite()
        shown = (label + 1) * (torch.rand(len(label), device=label.device) > LABEL_DROPOUT)
        features, adjacency = self.describe(batch)
        edges, condition = self.encode({**batch, "shown": shown}, features, adjacency)
        target, estimate = batch["target"].nan_to_num(), self.edges.pairs.matrices(edges[:, 0])
        latent, divergence = self.encoder((target - estimate.detach()) * known)
        decoded, variance = self.decoder(
            latent, torch.cat([edges[:, :1].detach(), edges[:, 1:]], 1)
        )
        missed, variance = (decoded - target).square() * known, variance + 1e-3
        terms = {
            "estimate": ((estimate - target).square() * known).mean(),
            "autoencoder": missed.mean() + DIVERGENCE_WEIGHT * divergence,
            "variance": VARIANCE_WEIGHT
            * (missed.detach() / variance + variance.log() * known).mean(),
            "diffusion": self.diffusion_loss(latent.detach(), condition),
        }
        if weight := self.config.geodesic_weight:
            terms["geodesic"] = weight * self.metric.loss(features, batch["fibres"])
        if self.config.classes:
            logits = self.classify(edges, features)
            total = cross_entropy(logits, label, ignore_index=-1, reduction="sum")
            terms["classification"] = self.config.classification_weight * total / len(label)
        return {"loss": torch.stack(list(terms.values())).sum(), **terms}

    def checkpoint(
        self, population: tuple[Grid, np.ndarray], trained_on: dict[str, Any]
    ) -> Checkpoint:
        grid, tensors = population
        state = self.state_dict() | {
            "population": torch.tensor(tensors * 1e3, dtype=torch.float16),  # um2/ms
            "population_affine": torch.tensor(grid.affine),
        }
        return Checkpoint("diffuser", asdict(self.config), state, trained_on)

    @classmethod
    def restore(cls, checkpoint: Checkpoint) -> Self:
        model = cls(Config(**checkpoint.config))
        state = checkpoint.state.items()
        model.load_state_dict({k: v for k, v in state if not k.startswith("population")})
        return model.eval()
