"""The denoiser, and the conditioning that it is given."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d, interpolate, silu

from connectome_runtime.inference.diffuser import TRAINED_STEPS
from connectome_training.diffuser.attention import Attention
from connectome_training.diffuser.autoencoder import LATENT, downsampler, to_image
from connectome_training.diffuser.config import Config
from connectome_training.diffuser.template import FEATURES


class Condition(NamedTuple):
    """Everything that the denoiser needs and that does not depend on the step."""

    keys: Tensor
    values: Tensor
    guide_24: Tensor
    guide_12: Tensor
    guide_6: Tensor
    guide_3: Tensor


class Block(nn.Module):
    """3 x 3 convolutions with SiLU. A bias tells the first of them the step or the diagnosis."""

    def __init__(self, inputs: int, width: int, config: Config, stride: int = 1) -> None:
        super().__init__()
        self.first = nn.Conv2d(inputs, width, 3, stride, 1)
        self.others = nn.ModuleList(
            nn.Conv2d(width, width, 3, 1, 1) for _ in range(config.convolutions - 1)
        )
        self.norm = nn.InstanceNorm2d(width) if config.instance_norm else nn.Identity()

    def forward(self, image: Tensor, bias: Tensor | None = None) -> Tensor:
        image = self.norm(self.first(image))
        image = silu(image if bias is None else image + bias)
        for convolution in self.others:
            image = silu(self.norm(convolution(image)))
        return image


class Middle(nn.Module):
    """Convolutions, self-attention, and cross-attention to the regions and the diagnosis."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        width = config.widths[-1]
        self.block = Block(width, width, config)
        self.own = Attention(width)
        self.cross = Attention(width, FEATURES)

    def forward(self, image: Tensor, bias: Tensor, memory: tuple[Tensor, Tensor]) -> Tensor:
        tokens = (image + self.block(image, bias)).flatten(2).mT
        return self.cross(self.own(tokens), memory).mT.reshape(image.shape)


class UNet(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        widths = config.widths
        self.down = nn.ModuleList([Block(LATENT[0], widths[0], config)])
        self.down.extend(Block(a, b, config, stride=2) for a, b in pairwise(widths))
        self.middle = Middle(config)
        rising = pairwise([widths[-1], *widths[::-1]])
        self.narrow = nn.ModuleList(
            nn.Conv2d(a, b, 1) if a != b else nn.Identity() for a, b in rising
        )
        self.up = nn.ModuleList(Block(width, width, config) for width in widths[::-1])
        self.out = nn.Conv2d(widths[0], LATENT[0], 1)
        nn.init.zeros_(self.out.weight)
        nn.init.zeros_(self.out.bias)  # type: ignore[arg-type]
        self.bias_sizes = [widths[-1], *widths[::-1]]
        self.time = nn.Sequential(nn.Linear(16, 32), nn.SiLU(), nn.Linear(32, sum(self.bias_sizes)))

    def step_biases(self, levels: Tensor) -> Tensor:
        """The time embedding [n, channels, 1, 1] of noise levels from 1 to 100."""
        angles = levels[:, None] / TRAINED_STEPS * torch.arange(1, 9, device=levels.device)
        return self.time(torch.cat([angles.sin(), angles.cos()], 1))[..., None, None]

    def forward(self, latent: Tensor, bias: Tensor, condition: Condition) -> Tensor:
        """The velocity: sqrt(signal) * noise - sqrt(1 - signal) * clean latent."""
        biases = iter(bias.split(self.bias_sizes, -3))
        keys, values, *guides = condition
        skips: list[Tensor] = []
        for block, guide in zip(self.down, guides, strict=True):
            skips.append(block(skips[-1] if skips else latent) + guide)
        image = self.middle(skips[-1], next(biases), (keys, values))
        for level, (narrow, block) in enumerate(zip(self.narrow, self.up, strict=True)):
            image = interpolate(narrow(image), scale_factor=2.0) if level else image
            image = block(image + skips.pop(), next(biases))
        return self.out(image)


class Conditioner(nn.Module):
    """The scan's encoder, and the block that runs in parallel with the U-Net's middle."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.encoder = downsampler(4, config.edge_width, config.widths[0])
        self.diagnosis = nn.Embedding(len(config.classes) + 1, FEATURES)  # 0 is "not given"
        self.widen = nn.Conv2d(config.widths[0], config.widths[-1], 1)
        self.bias = nn.Linear(FEATURES, config.widths[-1])
        self.parallel = Middle(config)
        self.adapters = nn.ModuleList(nn.Conv2d(config.widths[-1], w, 1) for w in config.widths)

    def forward(
        self, matrices: Sequence[Tensor], features: Tensor, diagnosis: Tensor, reader: Attention
    ) -> Condition:
        """`reader` is the U-Net's cross-attention, whose keys and values are made here, once."""
        label = self.diagnosis(diagnosis)
        tokens = torch.cat([features, label[:, None]], 1)
        encoded = self.encoder(to_image(torch.stack(list(matrices), 1)))
        coarse = self.widen(adaptive_avg_pool2d(encoded, 3))
        bias, memory = self.bias(label)[..., None, None], self.parallel.cross.memory(tokens)
        parallel = self.parallel(coarse, bias, memory)
        finest, *others = (
            interpolate(adapter(parallel), scale_factor=8.0 / 2**level)
            for level, adapter in enumerate(self.adapters)
        )
        return Condition(*reader.memory(tokens), finest + encoded, *others)
