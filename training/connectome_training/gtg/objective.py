"""What training minimises, and what it is validated by."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from connectome_runtime.inference.gtg import CHUNK_VALUES
from connectome_training.gtg.data import Graphs
from connectome_training.gtg.decoder import ALL, Pairs
from connectome_training.gtg.model import Networks
from connectome_training.run import Run
from connectome_training.splits import Split

# Larger graphs are judged on samples of their pairs, so a step's cost hardly grows with N squared.
TRAINING_PAIRS, VALIDATION_PAIRS = 1024, 8192


class Objective:
    """Equation 5. It holds the training examples first, then those that validate."""

    def __init__(self, networks: Networks, graphs: Graphs, split: Split, run: Run, stage: str):
        self.networks, self.trained = networks, len(split.train)
        specification, rows = networks.specification, np.concatenate([split.train, split.test])
        source = _in_units(graphs.source[rows], specification.unit)
        target = source
        if graphs.target is not None:
            target = _in_units(graphs.target[rows], specification.target_unit)
        self.linear, self.scale = None, 1.0
        if networks.decoder.guess:
            linear = self._solve(source, target, graphs.people[split.train], run, stage)
            self.linear = linear.to(run.device)
            self.scale = float(networks.decoder.guess.error.mean()) + 1e-6
        members = torch.from_numpy(specification.subtrees.members(source.numpy()))
        self.source, self.members = source.to(run.device), members.to(run.device)
        self.target = self.source if target is source else target.to(run.device)

    def _solve(
        self, source: Tensor, target: Tensor, people: np.ndarray, run: Run, stage: str
    ) -> Tensor:
        """The linear paths are solved once: all processes and any resumption must share them."""
        networks, key, count = self.networks, f"{stage}, linear paths", self.trained
        if not (solved := run.recall(key)):
            if run.leads:
                seen = networks.solve_linear_paths(source[:count], target[:count], people)
                linear = torch.cat([seen, networks.encoder.linear(source[count:])])  # type: ignore[misc]
                solved = {"state": networks.state_dict(), "linear": linear}
                run.store(key, solved)
            solved = run.share(solved)
        networks.load_state_dict(solved["state"])
        return solved["linear"]

    def loss(self, rows: Tensor) -> dict[str, Tensor]:
        settings = self.networks.settings
        weights, logits, wanted = self._predict(rows, self._sample(TRAINING_PAIRS))
        if not self.networks.specification.signed:  # below zero is as good as zero
            weights = torch.where(wanted == 0, weights.relu(), weights)
        structure = binary_cross_entropy_with_logits(logits, (wanted != 0).float())
        weight = (weights - wanted).abs().mean() / self.scale
        total = settings.structure_loss * structure * settings.structure_branch
        total = total + settings.weight_loss * weight * settings.weight_branch
        return {"loss": total, "structure": structure, "weight": weight}

    def validate(self) -> dict[str, Tensor]:
        """On the finished graphs: the error in weight plus the share of edges made or missed."""
        pairs = self._sample(VALIDATION_PAIRS, torch.Generator().manual_seed(0))
        step = max(1, 2 * CHUNK_VALUES // max(self.source[0].numel(), self.target[0].numel()))
        errors, mistakes = [], []
        for rows in torch.arange(self.trained, len(self.source)).split(step):
            weights, logits, wanted = self._predict(rows, pairs)
            found = weights * self.networks.specification.has_edge(weights, logits)
            errors.append((found - wanted).abs().mean(1))
            mistakes.append(((found != 0) != (wanted != 0)).float().mean(1))
        error, wrong = torch.cat(errors).mean(), torch.cat(mistakes).mean()
        mae = error * self.networks.specification.target_unit
        return {"loss": error / self.scale + wrong, "mae": mae, "wrong_edges": wrong}

    def _predict(self, rows: Tensor, pairs: Pairs) -> tuple[Tensor, Tensor, Tensor]:
        encoder, decoder = self.networks.encoder, self.networks.decoder
        linear = None if self.linear is None else self.linear[rows]
        embeddings = encoder(self.source[rows], self.members[rows].float(), linear)
        wanted = self.target[rows[:, None], decoder.first[pairs], decoder.second[pairs]]
        weights, logits = decoder(embeddings, pairs)
        return weights, logits, wanted

    def _sample(self, size: int, generator: torch.Generator | None = None) -> Pairs:
        pairs = len(self.networks.decoder.first)
        return ALL if pairs <= size else torch.randint(pairs, (size,), generator=generator)


def _in_units(copy: np.ndarray, unit: float) -> Tensor:
    return torch.from_numpy(np.divide(copy, unit, out=copy)).float()
