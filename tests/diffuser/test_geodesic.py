import numpy as np
import pytest
import torch

from connectome_training.diffuser.geodesic import MetricField, geodesic_residual, rotation
from connectome_training.loop import Schedule, fit


def half_space_residual(centre_height, speed=1.0):
    """Along a circle under g = I / z^2, whose geodesics are the circles centred on z = 0."""
    angle = torch.linspace(0.3, 2.8, 20, dtype=torch.float64)
    outward = torch.stack([angle.cos(), 0 * angle, angle.sin()], 1)
    tangent = torch.stack([-angle.sin(), 0 * angle, angle.cos()], 1)
    z = (outward[:, 2] + centre_height)[:, None, None]
    derivative = torch.zeros(20, 3, 3, 3, dtype=torch.float64)
    derivative[:, 2] = -2 * torch.eye(3) / z**3
    found = geodesic_residual(
        torch.eye(3) / z**2, derivative, speed * tangent, -(speed**2) * outward
    )
    return found.norm(dim=1)


@pytest.mark.parametrize("speed", [1.0, 3.0])
def test_known_geodesics_have_no_residual(speed):
    assert half_space_residual(0.0, speed).max() < 1e-12


def test_other_curves_have_their_geodesic_curvature():
    heights = torch.linspace(0.3, 2.8, 20, dtype=torch.float64).sin() + 0.5
    assert torch.allclose(half_space_residual(0.5), 0.5 / heights)


def test_straight_lines_are_geodesics_in_curved_coordinates():
    """A metric that is not diagonal: the flat one, seen through the map (x, y + x^2, z)."""

    def metric(point):
        jacobian = torch.eye(3) + 2 * point[0] * torch.outer(torch.eye(3)[1], torch.eye(3)[0])
        return jacobian.T @ jacobian

    point = torch.tensor([0.7, -0.49, 0.7])  # on (t, -t^2, t), which the map makes straight
    derivative = torch.autograd.functional.jacobian(metric, point).permute(2, 0, 1)
    tangent, bend = torch.tensor([1, -1.4, 1]), torch.tensor([0, -2.0, 0])
    assert geodesic_residual(metric(point), derivative, tangent, bend).norm() < 1e-5
    assert geodesic_residual(metric(point), derivative, tangent, 0 * bend).norm() > 1


def test_the_field_is_positive_definite_and_its_derivative_is_right():
    torch.manual_seed(0)
    field = MetricField(5, 20 * torch.randn(12, 3)).double()
    metrics = field.metrics(torch.randn(1, 12, 5).double())
    points = torch.randn(1, 7, 3).double()
    metric, derivative = field.at(metrics, points)
    assert torch.allclose(metric, metric.mT) and torch.linalg.eigvalsh(metric).min() > 0
    for axis, step in enumerate(1e-6 * torch.eye(3).double()):
        change = field.at(metrics, points + step)[0] - field.at(metrics, points - step)[0]
        assert torch.allclose(derivative[:, :, axis], change / 2e-6, atol=1e-6)


def test_rotations_are_proper():
    turns = rotation(torch.tensor([[0, 0, 0], [0.3, -2, 1], [0, 0, 1.0]]))
    assert torch.allclose(turns @ turns.mT, torch.eye(3), atol=1e-6)
    assert torch.allclose(turns[2], torch.tensor([[0, -1, 0], [1, 0, 0], [0, 0, 1.0]]))


def test_the_loss_learns_a_metric_for_arcs():
    torch.manual_seed(0)
    angle = torch.rand(200, 1) * np.pi + torch.tensor([-0.05, 0, 0.05])
    radius = 30 + 20 * torch.rand(200, 1)
    arcs = torch.stack([radius * angle.cos(), 0 * angle, radius * angle.sin()], -1)[None]
    x, z = torch.meshgrid(torch.arange(-60.0, 61, 15), torch.arange(-15.0, 61, 15), indexing="ij")
    field = MetricField(54, torch.stack([x, 0 * x, z], -1).view(-1, 3))
    features = torch.eye(54)[None]
    before = field.loss(features, arcs).item()
    fit(field, lambda _: {"loss": field.loss(features, arcs)}, 1, Schedule(100, 1, 0.05))
    assert before == pytest.approx(0.5, abs=0.06)  # the curvature of 40 mm arcs, in 20 mm units
    assert field.loss(features, arcs) < before / 5
