"""What a dialog model is given.

Shapes in this package: B examples, K beams per example, T answer tokens, S source positions,
D model width, H heads, V words.
"""

from typing import NamedTuple

from torch import Tensor

from models.settings import TextSource


class Stream(NamedTuple):
    values: Tensor  # [B, S, any width]
    mask: Tensor  # [B, S], False at padding


class Context(NamedTuple):
    """All that is known before the answer. Each text holds at least one token that is not PAD."""

    texts: dict[TextSource, Tensor]  # token ids [B, S], padded with PAD
    features: list[Stream]  # in the order of the settings' `features`
