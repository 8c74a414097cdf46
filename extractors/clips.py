"""Pictures in, clips of resized and cropped frames out."""

from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate

from extractors.media import Picture, Pixels
from extractors.recipes import ClipRecipe
from extractors.sampling import Sampler, Window
from extractors.time_grid import FixedGrid, NativeGrid, Tick


def resize(pixels: Pixels, height: int, width: int) -> Pixels:
    """Antialiased bilinear, on [H, W, 3].

    This is the kernel behind torchvision's `resize`, without that package's slow import.
    """
    image = torch.from_numpy(np.ascontiguousarray(pixels))[None].permute(0, 3, 1, 2)
    resized = interpolate(image, (height, width), mode="bilinear", antialias=True)
    return resized[0].permute(1, 2, 0).numpy()


def centre_crop(picture: Picture, recipe: ClipRecipe) -> Pixels:
    shortest = min(picture.display_size)
    height, width = (
        int(recipe.short_side * side / shortest + 1e-9) for side in picture.display_size
    )
    top, left = (recipe.crop_offset(side - recipe.crop) for side in (height, width))
    return resize(picture.rgb, height, width)[top : top + recipe.crop, left : left + recipe.crop]


class NormalizePixels(nn.Module):
    mean: Tensor

    def __init__(self, mean: tuple[float, float, float], scale: float) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean))
        self.scale = scale

    def forward(self, clips: Tensor) -> Tensor:
        """uint8 [B, T, H, W, 3] -> [B, 3, T, H, W], still channels-last in memory."""
        return ((clips.float() - self.mean) * self.scale).permute(0, 4, 1, 2, 3)


class ClipSampler(Sampler):
    takes = Picture

    def __init__(self, recipe: ClipRecipe) -> None:
        self._recipe = recipe
        self._grid = NativeGrid() if recipe.fps == "native" else FixedGrid(recipe.fps)
        self._frames: deque[Window] = deque(maxlen=recipe.window)
        self._ticks = 0
        self._cropped: Picture | None = None

    def push(self, item: Picture) -> Iterator[Window]:
        return self._clips(self._grid.push(item))

    def finish(self, duration: float) -> Iterator[Window]:
        yield from self._clips(self._grid.finish())
        if self._ticks < self._recipe.window:
            self._frames.extend([self._frames[-1]] * (self._recipe.window - self._ticks))
            yield self._clip()

    def _clips(self, ticks: Iterable[Tick]) -> Iterator[Window]:
        window, stride = self._recipe.window, self._recipe.stride
        for picture, start, end in ticks:
            if self._ticks % stride < window:  # else it falls between two clips
                repeated = picture is self._cropped
                crop = self._frames[-1].data if repeated else centre_crop(picture, self._recipe)
                self._frames.append(Window(crop, start, end))
                self._cropped = picture
            self._ticks += 1
            if self._ticks >= window and (self._ticks - window) % stride == 0:
                yield self._clip()

    def _clip(self) -> Window:
        pixels = np.stack([frame.data for frame in self._frames])  # [T, H, W, 3]
        return Window(pixels, self._frames[0].start, self._frames[-1].end)

    def probe(self) -> Pixels:
        """A slow pan over coloured blobs with fine texture."""
        rng = np.random.default_rng(0)
        side, frames = self._recipe.crop, self._recipe.window
        blobs = resize(rng.integers(0, 224, (8, 8, 3), np.uint8), side, side + frames)
        scene = blobs + rng.integers(0, 32, blobs.shape, np.uint8)
        return np.stack([scene[:, shift : shift + side] for shift in range(frames)])[None]

    def input_layer(self) -> nn.Module:
        return NormalizePixels(self._recipe.pixel_mean, self._recipe.pixel_scale)
