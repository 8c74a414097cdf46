"""VGGish (Hershey et al. 2017)."""

import torch
from torch import Tensor, nn


class VGGish(nn.Module):
    def __init__(self, *, final_relu: bool) -> None:
        super().__init__()
        self.features = nn.Sequential()
        channels = 1
        for widths in ((64,), (128,), (256, 256), (512, 512)):
            for width in widths:
                self.features.append(nn.Conv2d(channels, width, 3, padding=1))
                self.features.append(nn.ReLU(inplace=True))
                channels = width
            self.features.append(nn.MaxPool2d(2))
        self.embeddings = nn.Sequential(
            nn.Linear(6 * 4 * 512, 4096),
            nn.ReLU(inplace=True),
            nn.Linear(4096, 4096),
            nn.ReLU(inplace=True),
            nn.Linear(4096, 128),
            nn.ReLU() if final_relu else nn.Identity(),
        )

    def forward(self, patches: Tensor) -> Tensor:
        """[B, 1, 96 frames, 64 bands] -> [B, 128]"""
        x = self.features(patches)  # [B, 512, 6, 4]
        # The dense weights come from TensorFlow, which flattens with channels last.
        return self.embeddings(x.permute(0, 2, 3, 1).flatten(1))


class Postprocessor(nn.Module):
    """Google's PCA and quantisation, which made the released AudioSet embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.pca_eigen_vectors = nn.Parameter(torch.empty(128, 128))
        self.pca_means = nn.Parameter(torch.empty(128))

    def forward(self, rows: Tensor) -> Tensor:
        """[B, 128] -> whole numbers in 0..255. Google truncates, where torchvggish rounds."""
        whitened = (rows - self.pca_means) @ self.pca_eigen_vectors.T
        return ((whitened.clamp(-2, 2) + 2) * (255 / 4)).floor()
