"""pytorchvideo's I3D, an inflated ResNet-50."""

import warnings

from torch import Tensor, nn


class ResNetI3D(nn.Module):
    classifier_path = "blocks.6.proj"

    def __init__(self) -> None:
        super().__init__()
        with warnings.catch_warnings(action="ignore", category=FutureWarning):  # of TorchScript
            from pytorchvideo.models.hub import i3d_r50

        self.blocks = i3d_r50().blocks

    def forward(self, clips: Tensor) -> Tensor:
        """[B, 3, T, H, W] -> [B, 2048]"""
        *stages, _head = self.blocks
        x = clips
        for stage in stages:
            x = stage(x)
        return x.mean((2, 3, 4))
