from dataclasses import replace

import numpy as np
import pytest
import torch

from connectome_export.bundling import export
from connectome_export.models.diffuser import recipes
from connectome_runtime.inference.diffuser import SIGNAL, generate_from, levels, plan
from connectome_runtime.inference.onnx_cpu import CpuRunner
from connectome_training.diffuser.autoencoder import from_image, to_image
from connectome_training.diffuser.config import PRESETS
from connectome_training.diffuser.evaluate import UPPER, Prediction, calibration, predict, stack
from connectome_training.diffuser.model import ConnectomeDiffuser
from connectome_training.diffuser.train import fit_model
from tests.diffuser.support import toy_example, untrained


@pytest.mark.parametrize("steps", [10, 50, 100])
def test_sampling_with_the_exact_denoiser_gives_the_true_distribution(steps):
    mean, deviation = 1.5, 0.7
    latent, per_step = plan(steps, 4, (4, 24, 24), np.random.default_rng(0))
    for signal, mix, noise in zip(SIGNAL[levels(steps)], *per_step.values(), strict=True):
        kept, lost = np.sqrt(signal), np.sqrt(1 - signal)
        clean = mean + kept * deviation**2 * (latent - kept * mean) / (
            signal * deviation**2 + lost**2
        )
        latent = mix[0] * latent + mix[1] * (kept * latent - clean) / lost + noise
    assert latent[0] == pytest.approx(np.full(latent[0].shape, mean), abs=1e-3)
    assert latent[1:].mean() == pytest.approx(mean, abs=0.03)
    assert latent[1:].std() == pytest.approx(deviation, abs=0.03)


def test_images_put_the_left_regions_first_and_lose_nothing():
    matrices = torch.arange(8100.0).view(1, 1, 90, 90)
    images = to_image(matrices)
    assert images.shape[2:] == (96, 96) and images[0, 0, 1, 48] == matrices[0, 0, 2, 1]
    assert torch.equal(from_image(images), matrices)


@pytest.mark.parametrize("preset", PRESETS)
def test_the_joint_loss_reaches_every_weight(preset):
    model = ConnectomeDiffuser.restore(untrained(preset, ("a", "b"))).train()
    examples = [toy_example("a"), toy_example("b")]
    examples[0].target[3] = np.nan
    batch = stack(examples, ("anatomy", "tracts", "fibres", "target"), "cpu")
    features, adjacency = model.describe(batch)
    assert features.shape == (2, 90, 80) and torch.allclose(adjacency, adjacency.mT)
    terms = model.losses({**batch, "label": torch.tensor([1, -1])})
    assert {"geodesic", "diffusion", "classification"} < terms.keys()
    terms["loss"].backward()
    for name, weight in model.named_parameters():
        assert weight.grad.isfinite().all() and weight.grad.any(), name


def test_joint_training_learns_the_diagnosis_and_predictions_never_see_it():
    levels = {"well": 2.0, "ill": 1.0}
    examples = [
        toy_example(f"{name}{number}", level, diagnosis=name)
        for name, level in levels.items()
        for number in range(3)
    ]
    config = replace(PRESETS["edge"], classes=tuple(levels), epochs=25)
    model = fit_model(examples[1:-1], config)
    well, ill = predict(model, [examples[0], examples[-1]], steps=10)
    assert well.probabilities[0] > 0.8 and ill.probabilities[1] > 0.8
    assert well.error(well.mean) < well.error(well.usual) / 4

    misled = replace(examples[0], diagnosis="ill", target=0 * examples[0].target)
    again = predict(model, [misled, examples[-1]], steps=10)[0]
    assert np.array_equal(again.mean, well.mean)
    assert np.array_equal(again.probabilities, well.probabilities)


def test_a_loss_in_one_bundle_does_not_pass_to_the_other_side():
    model, excess = ConnectomeDiffuser.restore(untrained()), torch.zeros(1, 90, 90)
    excess[0, ::2, ::2] = -1  # within the left hemisphere
    network = model.edges
    shared = network.pairs.matrices(network.bundles(network.pairs.edges(excess), model.prior[:1]))[
        0
    ]
    assert not shared[1::2].any()
    assert shared[::2, ::2].mean() == pytest.approx(-0.9, abs=0.1)


def test_calibration_finds_how_much_too_narrow_the_spread_is():
    example = toy_example("a", level=9.0)
    mean = example.target[UPPER] + np.random.default_rng(0).normal(0, 0.6, 4005)
    found = Prediction(example, mean, mean, mean, np.full(4005, 0.2), None)
    assert calibration([found]) == pytest.approx(3, rel=0.05)


def test_the_exported_model_gives_what_training_evaluates(tmp_path):
    checkpoint, example = untrained(classes=("well", "ill")), toy_example("a", 2.0)
    bundle = export(recipes(checkpoint), tmp_path / "bundle").bundle
    inputs = {"anatomy": example.anatomy, "tracts": example.tracts}
    found = generate_from(inputs, bundle, CpuRunner(), steps=50, samples=3)
    (expected,) = predict(ConnectomeDiffuser.restore(checkpoint), [example], steps=50, samples=3)
    assert np.log1p(found.weights[UPPER]) == pytest.approx(expected.mean, abs=1e-4)
    assert found.spread[UPPER] == pytest.approx(expected.spread, abs=1e-4)
    assert found.probabilities == pytest.approx(
        dict(zip(("well", "ill"), expected.probabilities, strict=True)), abs=1e-5
    )
