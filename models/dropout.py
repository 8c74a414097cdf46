"""Dropout that is quick on a CPU too."""

import numpy as np
import torch
from torch import Tensor, nn

LEVELS = 2**16


class Dropout(nn.Dropout):
    def forward(self, x: Tensor) -> Tensor:
        if not (self.training and self.p and x.is_cpu):
            return super().forward(x)
        # torch draws a whole random number for each value, where 16 bits of one will do.
        bits = np.random.SFC64(int(torch.randint(2**62, ()))).random_raw(-(-x.numel() // 4))
        dropped = min(round(self.p * LEVELS), LEVELS - 1)
        kept = torch.from_numpy(np.asarray(bits).view(np.uint16)[: x.numel()] >= dropped)
        scale = LEVELS / (LEVELS - dropped)
        return x * kept.view(torch.uint8).view(x.shape).to(x.dtype).mul_(scale)
