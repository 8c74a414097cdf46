"""Extractors with one small layer, for tests of everything around the networks."""

from torch import nn

from extractors.recipes import ClipRecipe, Published, VGGishRecipe


class OneLayer(nn.Module):
    def __init__(self, inputs, width):
        super().__init__()
        self.layer = nn.Linear(inputs, width)

    def forward(self, x):
        return self.layer(x.flatten(1))


class TinyRecipe(ClipRecipe):
    extractor = "tiny"
    width = short_side = crop = 8
    published = Published("tiny.pt", "the tests")
    cpu_batch = cuda_batch = 3
    pixel_mean = (127.5, 127.5, 127.5)
    pixel_scale = 1 / 127.5

    weights: str | None = "untrained"

    def network(self):
        return OneLayer(3 * self.window * self.crop**2, self.width)


class TinyAudioRecipe(VGGishRecipe):
    extractor = "tiny_audio"
    width = 4

    weights: str | None = "untrained"

    def network(self):
        return OneLayer(96 * 64, self.width)
