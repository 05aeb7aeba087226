"""The paper's ablations, trained jointly with a classifier of a simulated disease."""

from dataclasses import replace

import numpy as np
import torch
from torch import nn

from connectome_runtime.inference.features import NODES
from connectome_training.diffuser.autoencoder import LATENT
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.evaluate import predict
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.diffuser.template import FEATURES
from connectome_training.diffuser.train import fit_model, without

DIAGNOSES = {"": "healthy", "thinning": "ill"}  # by lesion
SHUFFLES = 6
CONFIG = replace(PRESETS["edge"], classes=tuple(DIAGNOSES.values()))


class PlainCnn(ConnectomeDiffuser):
    """A 3D CNN on the FA volume, with no atlas, in place of the Template Network."""

    def __init__(self, config):
        super().__init__(config)
        layers = [
            layer
            for inputs, outputs in ((1, 8), (8, 16), (16, 32))
            for layer in (nn.Conv3d(inputs, outputs, 3, 2, 1), nn.SiLU())
        ]
        self.cnn = nn.Sequential(
            *layers,
            nn.AdaptiveAvgPool3d(3),
            nn.Flatten(),
            nn.Linear(32 * 27, 32),
            nn.LayerNorm(32),
            nn.Linear(32, NODES * FEATURES),
        )

    def describe(self, batch):
        features = self.cnn((batch["volume"][:, None] - 0.15) * 6).view(-1, NODES, FEATURES)
        projected = self.template.projection(features)
        return features, projected @ projected.mT / 4


class Vae(ConnectomeDiffuser):
    """The autoencoder alone: latents come from its unit Gaussian, whose mean is zero."""

    def diffusion_loss(self, latent, condition):
        return latent.new_zeros(())

    def denoise(self, condition, steps, samples):
        latents = torch.randn(len(condition.keys), samples + 1, *LATENT)
        latents[:, 0] = 0
        return latents.flatten(0, 1)


RUNS = {
    "Whole model (3 GCN layers)": (ConnectomeDiffuser, CONFIG),
    "Plain 3D CNN for the Template Network": (PlainCnn, CONFIG),
    "No geodesic loss": (ConnectomeDiffuser, replace(CONFIG, geodesic_weight=0.0)),
    "VAE for the diffusion model": (Vae, CONFIG),
    "Linear head": (ConnectomeDiffuser, replace(CONFIG, gcn_layers=0)),
    "2 GCN layers": (ConnectomeDiffuser, replace(CONFIG, gcn_layers=2)),
    "4 GCN layers": (ConnectomeDiffuser, replace(CONFIG, gcn_layers=4)),
}


def rows(examples, people, skills, run):
    """For each run: its name, `skills(model)`, and its balanced accuracy on `people`."""
    labelled = [
        replace(e, diagnosis=DIAGNOSES.get(e.lesion, "") if e.variant else "") for e in examples
    ]
    tested = [e for e in labelled if e.person in people and e.diagnosis]
    training = without(labelled, people)
    for name, (build, config) in RUNS.items():
        model = fit_model(training, config, run=run, stage=name, build=build)
        accuracy, low, high = _accuracy(model, tested)
        yield name, *skills(model), f"{accuracy:.2f} ({low:.2f} to {high:.2f})"
    # One shuffle agrees or disagrees with the true labels by luck, so it takes several.
    models = [
        fit_model(_shuffled(training, seed), CONFIG, seed, run, f"shuffle {seed}")
        for seed in range(SHUFFLES)
    ]
    found = [_accuracy(model, tested)[0] for model in models]
    summary = f"{np.mean(found):.2f} (range {min(found):.2f} to {max(found):.2f})"
    yield f"Shuffled labels, {SHUFFLES} runs", *skills(models[0]), summary


def _shuffled(examples, seed):
    """Labels exchanged among the simulated heads; the scans of one head keep one label."""
    heads = {(e.scan, e.variant): e.diagnosis for e in examples if e.diagnosis}
    labels = np.random.default_rng(seed).permutation(list(heads.values())).tolist()
    heads = dict(zip(heads, labels, strict=True))
    return [replace(e, diagnosis=heads.get((e.scan, e.variant), "")) for e in examples]


def _accuracy(model, examples):
    """With a 95% interval from resampling the simulated heads."""
    by_head = {name: {} for name in CONFIG.classes}
    for found in predict(model, examples, steps=10):
        example = found.example
        right = CONFIG.classes[found.probabilities.argmax()] == example.diagnosis
        by_head[example.diagnosis].setdefault((example.scan, example.variant), []).append(right)
    shares = [np.array([np.mean(scans) for scans in heads.values()]) for heads in by_head.values()]
    rng = np.random.default_rng(0)
    resampled = np.mean([rng.choice(s, (2000, len(s))).mean(axis=1) for s in shares], axis=0)
    low, high = np.quantile(resampled, [0.025, 0.975])
    return np.mean([s.mean() for s in shares]), low, high
