"""The latent space: what the edge network's first estimate leaves open, at a quarter the size."""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from connectome_runtime.inference.features import NODES
from connectome_training.diffuser.edges import GAINS, Pairs

SIDE = 96  # 90, padded so that it can be halved five times
FACTOR = 4
LATENT = (4, SIDE // FACTOR, SIDE // FACTOR)


def to_image(matrices: Tensor) -> Tensor:
    """[batch, channels, 90, 90] as 96 x 96, left regions first, so that neighbours are adjacent."""
    for _ in range(2):
        matrices = torch.cat([pad(matrices[..., side::2], (0, 3)) for side in (0, 1)], -1).mT
    return matrices


def from_image(images: Tensor) -> Tensor:
    for _ in range(2):
        images = images.unflatten(-1, (2, SIDE // 2)).mT.flatten(-2)[..., :NODES].mT
    return images


def downsampler(channels: int, width: int, outputs: int) -> nn.Module:
    """From 96 x 96 to 24 x 24."""
    return nn.Sequential(
        nn.Conv2d(channels, width, FACTOR, FACTOR), nn.SiLU(), nn.Conv2d(width, outputs, 1)
    )


class LatentEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = downsampler(1, width, 2 * LATENT[0])

    def forward(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        """A latent drawn for matrices [batch, 90, 90], and its divergence from a unit Gaussian."""
        mean, log_variance = self.layers(to_image(residual[:, None])).chunk(2, 1)
        latent = mean + (log_variance / 2).exp() * torch.randn_like(mean)
        return latent, (mean.square() + log_variance.exp() - log_variance - 1).mean() / 2


class Decoder(nn.Module):
    """Odd in the latent, so that draws scatter evenly around the first estimate."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.pairs = Pairs()
        self.layers = nn.Sequential(
            nn.Conv2d(LATENT[0], width, 3, padding=1, bias=False),
            nn.Tanh(),
            nn.Conv2d(width, GAINS * FACTOR**2, 1, bias=False),
            nn.PixelShuffle(FACTOR),
        )

    def forward(self, latent: Tensor, edges: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance [batch, 90, 90] of log(1 + weight). `edges` is EdgeNetwork's."""
        detail = from_image(self.layers(latent))
        mean = edges[:, 0] + (self.pairs.edges(detail + detail.mT) * edges[:, 3:]).sum(1)
        return self.pairs.matrices(mean), self.pairs.matrices(edges[:, 1])
