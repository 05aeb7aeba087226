"""The Riemannian metric under which a scan's fibres should be geodesics (equations 1 and 6)."""

import torch
from torch import Tensor, nn

UNIT_MM = 20.0  # lengths are in this unit, about the distance between neighbouring regions
REACH = 0.6  # the deviation of the Gaussian with which a region's metric fades
SMOOTHNESS = 0.01  # the paper's alpha


class MetricField(nn.Module):
    """A metric g = R Lambda R^T for each region, blended smoothly between the regions' centres."""

    centres: Tensor

    def __init__(self, features: int, centres_mm: Tensor) -> None:
        super().__init__()
        self.head = nn.Linear(features, 6)
        self.register_buffer("centres", centres_mm / UNIT_MM, persistent=False)

    def metrics(self, features: Tensor) -> Tensor:
        """Symmetric positive-definite [batch, regions, 3, 3]."""
        axis, stretch = self.head(features).chunk(2, -1)
        turn = rotation(axis)
        return turn * (2 * stretch.tanh()).exp()[..., None, :] @ turn.mT

    def at(self, metrics: Tensor, points: Tensor) -> tuple[Tensor, Tensor]:
        """The metric [batch, n, 3, 3] and its derivative along each axis [batch, n, 3, 3, 3]."""
        centres = self.centres / REACH**2
        weights = (points @ centres.T - (self.centres * centres).sum(-1) / 2).softmax(-1)
        slopes = weights[..., None, :] * (centres.T - (weights @ centres)[..., None])
        flat = metrics.flatten(-2)
        derivative = (slopes.flatten(1, 2) @ flat).view(*points.shape, 3, 3)
        return (weights @ flat).unflatten(-1, (3, 3)), derivative

    def loss(self, features: Tensor, fibres: Tensor) -> Tensor:
        """Equation 6. `fibres` [batch, n, 3, 3] holds three evenly spaced points (mm) of each."""
        before, here, after = (fibres / UNIT_MM).unbind(-2)
        step = (after - before).norm(dim=-1, keepdim=True) / 2
        tangent, bend = (after - before) / (2 * step), (after - 2 * here + before) / step**2
        metric, derivative = self.at(self.metrics(features), here)
        residual = geodesic_residual(metric, derivative, tangent, bend)
        return residual.norm(dim=-1).mean() + SMOOTHNESS * derivative.square().mean()


def rotation(axis: Tensor) -> Tensor:
    """The Cayley transform of vectors [..., 3]: always a rotation, and smooth everywhere."""
    x, y, z = axis.unbind(-1)
    zero = torch.zeros_like(x)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], -1).unflatten(-1, (3, 3))
    size = 1 + axis.square().sum(-1)[..., None, None]
    return torch.eye(3, device=axis.device) + 2 * (cross + cross @ cross) / size


def geodesic_residual(metric: Tensor, derivative: Tensor, tangent: Tensor, bend: Tensor) -> Tensor:
    """The covariant derivative of a curve's tangent v, less sigma v: zero along a geodesic.

    `derivative[..., k, i, j]` is that of g_ij along axis k, and `bend` is the plain derivative of
    the tangent along the curve. Sigma takes up whatever only changes the speed.
    """
    once = (derivative * tangent[..., None, None, :]).sum(-1)
    lowered = (once * tangent[..., :, None]).sum(-2) - (once * tangent[..., None, :]).sum(-1) / 2
    covariant = bend + torch.linalg.solve(metric, lowered)
    dual = (metric * tangent[..., None, :]).sum(-1)
    sigma = (covariant * dual).sum(-1, keepdim=True) / (tangent * dual).sum(-1, keepdim=True)
    return covariant - sigma * tangent
