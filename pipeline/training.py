"""The training loop."""

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
import torch

from models.losses import Losses, dialog_losses
from models.mtn import MTN
from models.settings import ModelSettings
from pipeline.batches import Examples, Indices
from pipeline.errors import StageError
from pipeline.progress import Bar


class Epoch(NamedTuple):
    number: int
    train_loss: float
    valid_loss: float


def learning_rate(step: int, settings: ModelSettings) -> float:
    """Vaswani's schedule, from step 1: a linear warm-up, then an inverse square root."""
    shape = min(step**-0.5, step * settings.warmup_steps**-1.5)
    return settings.learning_rate_factor * settings.width**-0.5 * shape


def mean_loss(batches: Iterable[Losses]) -> float:
    """Waits for the device only once, at the end."""
    sums, tokens = zip(*((losses.sums.detach(), losses.tokens) for losses in batches), strict=True)
    return Losses(torch.stack(sums).sum(0), torch.stack(tokens).sum(0)).mean.item()


class Trainer:
    def __init__(self, model: MTN, device: torch.device) -> None:
        self.model = model.to(device)
        self.device = device
        self.settings = model.settings
        self.optimizer = torch.optim.Adam(
            model.parameters(), betas=(0.9, 0.98), eps=1e-9, fused=True
        )
        self.steps = 0

    def fit(self, train: Examples, valid: Examples, title: str) -> list[Epoch]:
        """Leaves the model with the weights of the epoch that had the lowest validation loss."""
        epochs: list[Epoch] = []
        best_loss, best_weights = math.inf, {}
        with Bar(title, self.settings.epochs * len(train), "examples") as bar:
            for number in range(1, self.settings.epochs + 1):
                rng = np.random.default_rng([self.settings.seed, number])
                batches = train.shuffled_batches(self.settings.batch_size, rng)
                train_loss = mean_loss(self._steps(train, batches, bar))
                epoch = Epoch(number, train_loss, self.evaluate(valid))
                if not math.isfinite(epoch.train_loss + epoch.valid_loss):
                    raise StageError(
                        f"the loss is not finite in epoch {number}. "
                        "Try a lower learning_rate_factor or more warmup_steps."
                    )
                epochs.append(epoch)
                if epoch.valid_loss < best_loss:
                    best_loss = epoch.valid_loss
                    best_weights = {k: v.clone() for k, v in self.model.state_dict().items()}
                bar.note(
                    f"epoch {number}, valid loss {epoch.valid_loss:.3f} (best {best_loss:.3f})"
                )
        self.model.load_state_dict(best_weights)
        return epochs

    @torch.no_grad()
    def evaluate(self, examples: Examples) -> float:
        self.model.eval()
        batches = examples.sorted_batches(self.settings.batch_size)
        return mean_loss(
            dialog_losses(self.model, *examples.batch(b, self.device)) for b in batches
        )

    def _steps(self, examples: Examples, batches: list[Indices], bar: Bar) -> Iterator[Losses]:
        self.model.train()
        for indices in batches:
            self.steps += 1
            self.optimizer.param_groups[0]["lr"] = learning_rate(self.steps, self.settings)
            losses = dialog_losses(self.model, *examples.batch(indices, self.device))
            self.optimizer.zero_grad()
            losses.mean.backward()
            self.optimizer.step()
            bar.advance(len(indices))
            yield losses
