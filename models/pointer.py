"""The multi-source pointer generator: equations 3 to 7 of Le and Chen 2020."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from models.settings import PAD, UNK


class Copyable(NamedTuple):
    """A text that a pointer can copy from."""

    tokens: Tensor  # [B, S]
    states: Tensor  # [B, S, D]
    keys: Tensor  # [B, S, D]


class Pointer(nn.Module):
    """One attention head. The projections and the scale are in the authors' code, not in Eq. 3."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width)

    def remember(self, tokens: Tensor, states: Tensor) -> Copyable:
        return Copyable(tokens, states, self.key(states))

    def forward(self, decoded: Tensor, source: Copyable) -> Tensor:
        """[B, T, D] -> a distribution over the source's positions, [B, T, S]"""
        scores = (self.query(decoded) @ source.keys.mT).float() / math.sqrt(decoded.shape[-1])
        not_a_word = (source.tokens == PAD) | (source.tokens == UNK)
        return scores.masked_fill(not_a_word[:, None], -math.inf).softmax(-1)


class PointerGenerator(nn.Module):
    def __init__(self, width: int, sources: int) -> None:
        super().__init__()
        self.pointers = nn.ModuleList(Pointer(width) for _ in range(sources))
        self.gate = nn.Linear((sources + 2) * width, sources + 1) if sources else None

    def forward(
        self, logits: Tensor, decoded: Tensor, embedded: Tensor, sources: list[Copyable]
    ) -> Tensor:
        """Mixes generating (Eq. 5) with copying. [B, T, V] logits -> fp32 log-probabilities."""
        if self.gate is None:
            return logits.log_softmax(-1)
        weights = [point(decoded, s) for point, s in zip(self.pointers, sources, strict=True)]
        expanded = [w @ source.states for w, source in zip(weights, sources, strict=True)]
        context = torch.cat([decoded, embedded, *expanded], -1)  # Eq. 6
        *copy_shares, generate_share = self.gate(context).float().softmax(-1).split(1, -1)  # Eq. 7
        mixture = generate_share * logits.softmax(-1)
        for share, weight, source in zip(copy_shares, weights, sources, strict=True):  # Eq. 4
            mixture.scatter_add_(-1, source.tokens[:, None].expand_as(weight), share * weight)
        # An underflow to zero would make the smoothed loss infinite.
        return (mixture + torch.finfo(mixture.dtype).tiny).log()
