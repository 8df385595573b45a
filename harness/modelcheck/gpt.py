"""A GPT in nanoGPT's style, and a made-up language for it to learn."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional


class Size(NamedTuple):
    layers: int
    heads: int
    width: int
    vocabulary: int
    length: int
    batch: int


SIZES = {
    "tiny": Size(layers=2, heads=2, width=64, vocabulary=256, length=32, batch=8),
    "small": Size(layers=6, heads=6, width=384, vocabulary=8192, length=256, batch=32),
    "gpt2": Size(layers=12, heads=12, width=768, vocabulary=50304, length=1024, batch=8),
}
WORDS, FOLLOWERS = 64, 4


class Block(nn.Module):
    def __init__(self, size: Size) -> None:
        super().__init__()
        width, self.heads = size.width, size.heads
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.project, self.merge = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))

    def forward(self, x: Tensor, future: Tensor) -> Tensor:
        # Spelt out, since fused attention would leave a backend's softmax and bmm unused.
        parts = self.project(self.before_attention(x)).chunk(3, dim=-1)
        query, key, value = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        affinity = (query * query.shape[-1] ** -0.5) @ key.mT
        attended = affinity.masked_fill(future, -torch.inf).softmax(dim=-1) @ value
        x = x + self.merge(attended.transpose(1, 2).flatten(2))
        out: Tensor = x + self.mlp(self.before_mlp(x))
        return out


class GPT(nn.Module):
    future: Tensor

    def __init__(self, size: Size) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(size.vocabulary, size.width), nn.Embedding(size.length, size.width)
        self.blocks = nn.ModuleList(Block(size) for _ in range(size.layers))
        self.norm = nn.LayerNorm(size.width)
        self.register_buffer("future", torch.ones(size.length, size.length, dtype=torch.bool).triu(1))
        for weight in self.parameters():
            if weight.dim() == 2:
                nn.init.normal_(weight, std=0.02)
        # GPT-2's spread at its width. With less, a narrow model learns only word counts in its first 50 steps.
        nn.init.normal_(self.words.weight, std=0.6 / size.width**0.5)

    def forward(self, tokens: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the loss."""
        x = self.words(tokens) + self.places(torch.arange(tokens.shape[1], device=tokens.device))
        for block in self.blocks:
            x = block(x, self.future)
        logits = functional.linear(self.norm(x), self.words.weight)
        # Summed in float32, or a half-precision loss curve would move in steps of a percent.
        return logits, functional.cross_entropy(
            logits.flatten(0, 1), targets.flatten(), reduction="none"
        ).float().mean()


def batches(size: Size, count: int) -> list[tuple[Tensor, Tensor]]:
    """Tokens and their successors, from a Markov chain in which each word has four followers."""
    random = torch.Generator().manual_seed(0)
    followers = torch.randint(WORDS, (WORDS, FOLLOWERS), generator=random)
    text = [torch.randint(WORDS, (count, size.batch), generator=random)]
    for choice in torch.randint(FOLLOWERS, (size.length, count, size.batch), generator=random):
        text.append(followers[text[-1], choice])
    return [(rows[:, :-1].contiguous(), rows[:, 1:].contiguous()) for rows in torch.stack(text, dim=-1)]
