"""RAFT (Teed and Deng 2020), from torchvision."""

import copy

from torch import Tensor, nn
from torch.nn.functional import pad

UPDATES = 20  # as in video_features
GRID = 8
SMALLEST_SIDE = 128


def raft_network() -> nn.Module:
    from torchvision.models.optical_flow import raft_large

    return raft_large()


def raft(network: nn.Module, pairs: Tensor) -> Tensor:
    """RGB frames in 0..255 [B, 2, H, W, 3] -> flow [B, 2, H, W]"""
    height, width = pairs.shape[2:4]
    below, right = (max(SMALLEST_SIDE - side, -side % GRID) for side in (height, width))
    frames = (pairs.float() / 127.5 - 1).permute(1, 0, 4, 2, 3)
    first, second = (pad(each, (0, right, 0, below), mode="replicate") for each in frames)
    return for_one_call(network)(first, second, UPDATES)[-1][..., :height, :width]


def for_one_call(network: nn.Module) -> nn.Module:
    """With its own correlation block, on which torchvision keeps a call's largest tensors."""
    own = copy.copy(network)
    own._modules = network._modules | {"corr_block": copy.copy(network.get_submodule("corr_block"))}
    return own
