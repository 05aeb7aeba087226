"""ConnectomeDiffuser at run time: from a measurement to what a good scan would have shown."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from connectome_runtime.errors import InputError
from connectome_runtime.imaging.measurement import Measurement
from connectome_runtime.inference.bundle import Bundle
from connectome_runtime.inference.features import model_inputs
from connectome_runtime.inference.runner import Arrays, Runner
from connectome_runtime.options import MAX_SAMPLES
from connectome_runtime.scan import Grid

TRAINED_STEPS = 100
STEP_CHOICES = (10, 50, 100)
FAINTEST = 0.1  # log(1 + mm3): a tenth of one streamline's worth, below which there is no edge

# The share of the latent's variance that is signal after 0 to 100 steps: the cosine schedule.
SIGNAL = np.cos(np.linspace(0, 0.99, TRAINED_STEPS + 1) * np.pi / 2) ** 2


@dataclass(frozen=True, eq=False)
class Generated:
    weights: np.ndarray  # [90, 90], mm3; the same for every seed and number of samples
    samples: np.ndarray | None  # [n, 90, 90], mm3
    spread: np.ndarray | None  # [90, 90], the calibrated standard deviation of log(1 + weight)
    probabilities: dict[str, float] | None  # by class, if the bundle was trained with diagnoses


def generate(
    measurement: Measurement,
    bundle: Bundle,
    runner: Runner,
    steps: int = TRAINED_STEPS,
    samples: int = 0,
    seed: int = 0,
) -> Generated:
    """The connectome of a scan measured with AAL90, and on request random draws around it."""
    return generate_from(model_inputs(measurement), bundle, runner, steps, samples, seed)


def generate_from(
    inputs: Mapping[str, np.ndarray],
    bundle: Bundle,
    runner: Runner,
    steps: int = TRAINED_STEPS,
    samples: int = 0,
    seed: int = 0,
) -> Generated:
    """As `generate`, from the result of `features.model_inputs`."""
    if steps not in STEP_CHOICES:
        raise InputError(f"the number of steps must be 10, 50 or 100, not {steps}")
    if samples and not 2 <= samples <= MAX_SAMPLES:
        raise InputError(f"the number of samples must be from 2 to {MAX_SAMPLES}, not {samples}")
    model, rng = bundle["diffuser"], np.random.default_rng(seed)
    known = {name: array[None] for name, array in inputs.items()}

    def run(name: str) -> Arrays:
        graph = model.graphs[name]
        return runner.run(graph, {port: known[port] for port in graph.inputs})

    known |= run("template")
    known |= run("encoder")

    denoiser = model.graphs["denoiser"]
    start, per_step = plan(steps, samples, denoiser.inputs["latent"].shape, rng)
    per_step["bias"] = model.array("step_biases")[levels(steps) - 1]
    constants = {name: known[name] for name in denoiser.inputs if name in known}
    known |= runner.loop(denoiser, {"latent": start}, constants, per_step)
    decoded = run("decoder")

    probabilities = None
    if classes := model.metadata["classes"]:
        probabilities = dict(
            zip(classes, run("classifier")["probabilities"][0].tolist(), strict=True)
        )
    steady, drawn, variance = decoded["mean"][0], decoded["mean"][1:], decoded["variance"][0]
    if not samples:
        return Generated(to_weights(steady), None, None, probabilities)
    scale = model.metadata["calibration"]
    detail = np.triu(rng.standard_normal(drawn.shape), 1) * np.sqrt(variance)
    draws = steady + scale * (drawn - steady + detail + detail.swapaxes(1, 2))
    return Generated(
        to_weights(steady), to_weights(draws), scale * spread(drawn, variance), probabilities
    )


def population(bundle: Bundle) -> tuple[Grid, np.ndarray]:
    """The training people's mean tensors in template space, which lend an FA map directions."""
    model = bundle["diffuser"]
    tensors = model.array("population").astype(np.float32) * 1e-3  # stored in um2/ms
    return Grid(tensors.shape[:3], model.array("population_affine")), tensors


def levels(steps: int) -> np.ndarray:
    """The noise levels that a run of `steps` steps passes through, from 100 downwards."""
    return np.arange(TRAINED_STEPS, 0, -(TRAINED_STEPS // steps))


def plan(
    steps: int, samples: int, shape: tuple[int, ...], rng: np.random.Generator
) -> tuple[np.ndarray, Arrays]:
    """The first latents, and each step's `mix` and `noise`, for ancestral sampling.

    A step is mix[0] * latent + mix[1] * predicted velocity + noise. The first item of the batch
    gets no noise, so it follows the mean of every step and ends near the mean of the draws.
    """
    now = SIGNAL[levels(steps)]
    after = np.append(now[1:], 1.0)
    kept = now / after
    mix = np.stack([np.sqrt(kept), -(1 - kept) * np.sqrt(after / (1 - now))], axis=1)
    sizes = np.concatenate([[1.0], np.sqrt(1 - kept[:-1]), [0.0]]).astype(np.float32)
    noise = np.zeros((steps + 1, samples + 1, *shape), np.float32)
    noise[:, 1:] = rng.standard_normal((steps + 1, samples, *shape), np.float32)
    noise *= sizes.reshape(-1, 1, 1, 1, 1)
    return noise[0], {"mix": mix.astype(np.float32), "noise": noise[1:]}


def spread(drawn: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """The deviation among decoded latents [n, ...], with the detail that no latent holds."""
    return np.sqrt(drawn.var(axis=0, ddof=1) + variance)


def to_weights(logs: np.ndarray) -> np.ndarray:
    return np.where(logs > FAINTEST, np.expm1(logs, dtype=float), 0.0)
