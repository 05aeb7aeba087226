"""The training loop of every model."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from tqdm import tqdm

from connectome_runtime.errors import ConnectomeError
from connectome_training.curves import Curve
from connectome_training.run import Run

Loss = Callable[[Tensor], Mapping[str, Tensor]]
Validate = Callable[[], Mapping[str, float | Tensor]]

SECONDS_BETWEEN_SAVES = 5.0


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int  # over all processes together
    learning_rate: float
    weight_decay: float = 0.0
    anneal: bool = True  # warm up, then fall to zero along a cosine
    clip: float | None = None  # the gradient's greatest norm
    patience: int | None = None  # stop after this many epochs without a better validation loss
    validate_every: int = 1  # epochs
    seed: int = 0

    def rate(self, done: float) -> float:
        """The learning rate when the share `done` of all steps lies behind."""
        factor = min(done / 0.03, 1.0) * (1 + math.cos(math.pi * done)) / 2
        return self.learning_rate * (factor if self.anneal else 1.0)


def fit(
    model: nn.Module,
    loss: Loss,
    examples: int,
    schedule: Schedule,
    validate: Validate | None = None,
    run: Run | None = None,
    stage: str = "training",
) -> Curve:
    """Train the parameters of `model` that require gradients, and leave it in evaluation mode.

    `loss` takes a batch's indices, below `examples`, and returns named means over the batch.
    "loss" is minimised and all are logged. `validate` returns the like for people left out; the
    weights with its lowest "loss" are kept, be they the initial ones. Each `stage` of a run needs
    its own name. A resumed run ends as an unbroken one would, if `loss` draws its random numbers
    from PyTorch's global generator.
    """
    run = run or Run()
    model.to(run.device)
    optimiser = _AdamW(model, schedule)
    key = repr((stage, schedule, examples, [p.shape for p in model.parameters()]))
    if state := run.recall(key):
        model.load_state_dict(state["model"])
        optimiser.load(state["optimiser"])
    else:
        model.load_state_dict(run.share(_weights(model)))
        state = {"epoch": 0, "curve": [], "best": None, "best_loss": math.inf, "best_epoch": 0}
        _record(state, {}, model, validate, run)

    def save() -> float:
        if run.output:
            run.store(key, {**state, "model": _weights(model), "optimiser": optimiser.state})
        return time.monotonic()

    saved_at = time.monotonic()
    with tqdm(
        desc=stage,
        initial=state["epoch"],
        total=schedule.epochs,
        unit="epoch",
        disable=not run.progress,
        mininterval=0.5,
    ) as bar:
        while state["epoch"] < schedule.epochs and not _stalled(state, schedule, validate):
            means = _epoch(model, loss, examples, schedule, optimiser, run, state["epoch"])
            state["epoch"] += 1
            if not math.isfinite(means["loss"]):
                raise ConnectomeError(f"{stage} diverged in epoch {state['epoch']}")
            due = state["epoch"] % schedule.validate_every == 0 or state["epoch"] == schedule.epochs
            _record(state, means, model, validate if due else None, run)
            best = {"validation": state["best_loss"]} if validate else {}
            bar.set_postfix({"loss": means["loss"], **best}, refresh=False)
            bar.update()
            if time.monotonic() - saved_at >= SECONDS_BETWEEN_SAVES:
                saved_at = save()
    save()
    model.load_state_dict(run.share(state["best"] or _weights(model)))
    model.eval()
    run.curves[stage] = state["curve"]
    return state["curve"]


class _AdamW:
    """PyTorch's AdamW step. Its Optimizer class would import the compiler: seconds, and 100 MB."""

    def __init__(self, model: nn.Module, schedule: Schedule) -> None:
        self.schedule = schedule
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        self.state = [
            (torch.zeros_like(p), torch.zeros_like(p), torch.zeros((), device=p.device))
            for p in self.parameters
        ]

    def load(self, state: list[tuple[Tensor, ...]]) -> None:
        for ours, stored in zip(self.state, state, strict=True):
            for tensor, value in zip(ours, stored, strict=True):
                tensor.copy_(value)

    def step(self, done: float, run: Run) -> None:
        if run.processes > 1:
            self._add_up_gradients(run)
        if self.schedule.clip:
            nn.utils.clip_grad_norm_(self.parameters, self.schedule.clip)
        used = [
            (p, p.grad, *state)
            for p, state in zip(self.parameters, self.state, strict=True)
            if p.grad is not None
        ]
        parameters, gradients, means, squares, steps = map(list, zip(*used, strict=True))
        with torch.no_grad():
            adamw(
                *(parameters, gradients, means, squares, [], steps),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=self.schedule.rate(done),
                weight_decay=self.schedule.weight_decay,
                eps=1e-8,
                maximize=False,
            )
        for parameter in parameters:
            parameter.grad = None

    def _add_up_gradients(self, run: Run) -> None:
        gradients = [torch.zeros_like(p) if p.grad is None else p.grad for p in self.parameters]
        flat = run.add_up(torch.cat([gradient.flatten() for gradient in gradients]))
        totals = flat.split([p.numel() for p in self.parameters])
        for parameter, total in zip(self.parameters, totals, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(total.view(parameter.shape))


def _epoch(
    model: nn.Module,
    loss: Loss,
    examples: int,
    schedule: Schedule,
    optimiser: _AdamW,
    run: Run,
    epoch: int,
) -> dict[str, float]:
    """One pass over the examples, each batch shared out among the processes."""
    model.train()
    order = np.random.default_rng([schedule.seed, epoch]).permutation(examples)
    seed = int(np.random.default_rng([schedule.seed, epoch, run.rank + 1]).integers(2**62))
    torch.default_generator.manual_seed(seed)
    if run.device.type == "cuda":
        torch.cuda.manual_seed(seed)
    batches = torch.from_numpy(order).tensor_split(math.ceil(examples / schedule.batch_size))
    totals: dict[str, Any] = {}
    for step, batch in enumerate(batches):
        ours = batch[run.rank :: run.processes]
        terms = loss(ours if len(ours) else batch[:1])  # a spare process adds a zero gradient
        (terms["loss"] * (len(ours) / len(batch))).backward()
        optimiser.step((epoch + (step + 0.5) / len(batches)) / schedule.epochs, run)
        for name, value in terms.items():
            totals[name] = totals.get(name, 0.0) + value.detach() * len(ours)
    return {name: float(run.add_up(total)) / examples for name, total in totals.items()}


def _record(
    state: dict[str, Any],
    means: dict[str, float],
    model: nn.Module,
    validate: Validate | None,
    run: Run,
) -> None:
    """Add the epoch to the curve, and keep its weights if they are the best so far."""
    if validate:
        model.eval()
        with torch.no_grad():
            scores = {f"validation_{k}": float(v) for k, v in validate().items()}
        means = means | run.share(scores)
        if (score := means["validation_loss"]) < state["best_loss"]:
            state.update(best=_weights(model), best_loss=score, best_epoch=state["epoch"])
    if means:
        state["curve"].append({"epoch": state["epoch"], **means})


def _stalled(state: dict[str, Any], schedule: Schedule, validate: Validate | None) -> bool:
    waited = state["epoch"] - state["best_epoch"]
    return bool(validate and schedule.patience and waited >= schedule.patience)


def _weights(model: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
