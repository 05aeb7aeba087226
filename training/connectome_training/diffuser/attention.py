"""Attention from plain matrix products, since TensorRT cannot build the fused node in FP32."""

from torch import Tensor, nn


class Attention(nn.Module):
    """Equation 4, with a residual connection. Tokens are [batch, count, width]."""

    def __init__(self, width: int, source_width: int | None = None) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(source_width or width, width, bias=False)
        self.value = nn.Linear(source_width or width, width, bias=False)
        self.scale = width**-0.5

    def memory(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of what is attended to."""
        return self.key(source).mT * self.scale, self.value(source)

    def forward(self, tokens: Tensor, memory: tuple[Tensor, Tensor] | None = None) -> Tensor:
        """Attend to `memory`, or without it to the tokens themselves."""
        normed = self.norm(tokens)
        keys, values = memory or self.memory(normed)
        return tokens + (self.query(normed) @ keys).softmax(-1) @ values
