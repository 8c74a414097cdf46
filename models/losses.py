"""The training objective: equations 8 to 13 of Le and Chen 2020, with label smoothing."""

from typing import NamedTuple

import torch
from torch import Tensor

from models.inputs import Context
from models.mtn import MTN
from models.settings import PAD


class Losses(NamedTuple):
    """Sums and their token counts, so that batches of any size add up to one mean."""

    sums: Tensor  # [2]: the answer's, and the auto-encoders' with their weight
    tokens: Tensor  # [2]: in the answers, and in the queries

    @property
    def mean(self) -> Tensor:
        return (self.sums / self.tokens).sum()


def smoothed_cross_entropy(log_probs: Tensor, targets: Tensor, smoothing: float) -> Tensor:
    """The sum over all positions but padding. [B, T, V] and [B, T] -> a scalar

    The target puts 1 - smoothing on the right word, nothing on PAD, and the rest evenly on the
    other words. It is never built: three terms give the same value.
    """
    right = log_probs.gather(-1, targets[..., None]).squeeze(-1)
    others = log_probs.sum(-1) - right - log_probs[..., PAD]
    losses = -(1 - smoothing) * right - smoothing / (log_probs.shape[-1] - 2) * others
    return (losses * (targets != PAD)).sum()


def dialog_losses(model: MTN, context: Context, answers: Tensor) -> Losses:
    """`answers` is [B, T], from SOS to EOS and then PAD."""
    smoothing = model.settings.label_smoothing
    query, targets = context.texts["query"], answers[:, 1:]
    encoded = model.encode(context)
    answer = smoothed_cross_entropy(model.decode(answers[:, :-1], encoded), targets, smoothing)
    regeneration = torch.zeros_like(answer)
    for log_probs in model.regenerate_query(encoded):
        regeneration = regeneration + smoothed_cross_entropy(log_probs, query, smoothing)
    return Losses(
        torch.stack([answer, model.settings.autoencoder_weight * regeneration]),
        torch.stack([(targets != PAD).sum(), (query != PAD).sum()]),
    )
