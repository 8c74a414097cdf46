"""Transformer parts. Each sublayer is pre-norm and adds its own residual."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from models.inputs import Stream
from models.settings import ModelSettings


def positions(start: int, length: int, like: Tensor) -> Tensor:
    """Sinusoidal position codes [length, D], computed so that no input is too long for a table."""
    width = like.shape[-1]
    rates = 10_000 ** (torch.arange(0, width, 2, device=like.device) / -width)
    angles = torch.arange(start, start + length, device=like.device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(1)


class WordEmbedding(nn.Module):
    """One table for every text and, transposed, for the output."""

    def __init__(self, settings: ModelSettings, words: int) -> None:
        super().__init__()
        self.table = nn.Embedding(words, settings.width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, tokens: Tensor, start: int = 0) -> Tensor:
        x = self.table(tokens) * math.sqrt(self.table.embedding_dim)
        return self.dropout(x + positions(start, tokens.shape[1], x))

    def logits(self, states: Tensor) -> Tensor:
        """[..., D] -> fp32 [..., V]"""
        return (states @ self.table.weight.T).float()


class FeatureEmbedding(nn.Module):
    def __init__(self, settings: ModelSettings, feature_width: int) -> None:
        super().__init__()
        self.project = nn.Linear(feature_width, settings.width)
        self.dropout = nn.Dropout(settings.dropout)
        self.norm = nn.LayerNorm(settings.width)

    def forward(self, rows: Stream) -> Stream:
        x = torch.relu(self.project(rows.values))
        return Stream(self.norm(self.dropout(x + positions(0, x.shape[1], x))), rows.mask)


class Memory(NamedTuple):
    """A source as one attention sublayer reads it."""

    keys: Tensor  # [B, H, S, D / H]
    values: Tensor
    mask: Tensor | None  # [B, 1, 1, S]


class Cache:
    """The keys and values of the answer so far, for one self-attention sublayer."""

    def __init__(self) -> None:
        self._pair: list[Tensor] = []  # each [B * K, H, T, D / H]

    @property
    def length(self) -> int:
        return self._pair[0].shape[2] if self._pair else 0

    def extend(self, step: Memory) -> Memory:
        new = [step.keys, step.values]
        if self._pair:
            new = [torch.cat(parts, 2) for parts in zip(self._pair, new, strict=True)]
        self._pair = new
        return Memory(new[0], new[1], None)

    def reorder(self, rows: Tensor) -> None:
        self._pair = [past.index_select(0, rows) for past in self._pair]


class Attention(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        self.heads = settings.heads
        self.attention_dropout = settings.attention_dropout
        self.norm = nn.LayerNorm(settings.width)
        self.query, self.key, self.value, self.output = (
            nn.Linear(settings.width, settings.width) for _ in range(4)
        )
        self.dropout = nn.Dropout(settings.dropout)

    def remember(self, source: Tensor, mask: Tensor | None) -> Memory:
        keys, values = self._split(self.key(source)), self._split(self.value(source))
        return Memory(keys, values, None if mask is None else mask[:, None, None])

    def attend(self, normed: Tensor, memory: Memory, *, causal: bool = False) -> Tensor:
        # An example's beams share its memory, so they are read as one longer row of queries.
        queries = self.query(normed).reshape(len(memory.keys), -1, normed.shape[-1])
        mixed = scaled_dot_product_attention(
            self._split(queries),
            *memory,
            dropout_p=self.attention_dropout if self.training else 0.0,
            is_causal=causal,
        )
        return self.dropout(self.output(mixed.transpose(1, 2).reshape(normed.shape)))

    def _split(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class CrossAttention(Attention):
    def forward(self, x: Tensor, memory: Memory) -> Tensor:
        return x + self.attend(self.norm(x), memory)


class SelfAttention(Attention):
    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        normed = self.norm(x)
        return x + self.attend(normed, self.remember(normed, mask))


class CausalSelfAttention(Attention):
    def forward(self, x: Tensor, cache: Cache | None) -> Tensor:
        """With a cache, `x` is the one newest position."""
        normed = self.norm(x)
        memory = self.remember(normed, None)
        if cache is None:
            return x + self.attend(normed, memory, causal=True)
        return x + self.attend(normed, cache.extend(memory))


class FeedForward(nn.Module):
    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        hidden = settings.feed_forward_ratio * settings.width
        self.norm = nn.LayerNorm(settings.width)
        self.expand = nn.Linear(settings.width, hidden)
        self.reduce = nn.Linear(hidden, settings.width)
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.dropout(torch.relu(self.expand(self.norm(x))))
        return x + self.dropout(self.reduce(hidden))
