"""A small regression, to be run as a process: `job.py FILE.pt [STEP_AT_WHICH_TO_DIE]`."""

import os
import signal
import sys
from pathlib import Path

import torch

from connectome_training import loop
from connectome_training.checkpoint import Checkpoint
from connectome_training.run import start

SCHEDULE = loop.Schedule(epochs=30, batch_size=4, learning_rate=0.1, weight_decay=1e-3, clip=5.0)


def train(output, noise=0.0, die_at=None, identity=""):
    """Returns the model and the number of batches that this process worked on."""
    torch.manual_seed(0)
    inputs = torch.randn(21, 3)
    targets = inputs @ torch.tensor([[1.0], [-2.0], [0.5]])
    model, steps = torch.nn.Linear(3, 1), []

    def loss(batch):
        steps.append(batch)
        if len(steps) == die_at:
            os.kill(os.getpid(), signal.SIGKILL)
        noisy = inputs[batch] + noise * torch.randn(len(batch), 3)
        return {"loss": (model(noisy) - targets[batch]).square().mean()}

    def validate():
        return {"loss": (model(inputs) - targets).square().mean()}

    with start(output, "cpu", identity, progress=False) as run:
        loop.fit(model, loss, len(inputs), SCHEDULE, validate, run)
        run.finish(Checkpoint("gtg", {}, model.state_dict(), {"processes": run.processes}))
    return model, len(steps)


if __name__ == "__main__":
    loop.SECONDS_BETWEEN_SAVES = 0
    if len(sys.argv) > 2:
        train(Path(sys.argv[1]), noise=0.1, die_at=int(sys.argv[2]))
    else:
        train(Path(sys.argv[1]))
