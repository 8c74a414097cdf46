"""Answers typed questions about any video, with a trained model."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch

from extractors.decoder_pool import Failed, VideoJob
from extractors.extraction import Extractor
from extractors.recipes import Recipe
from extractors.runtime import Hardware
from models.search import beam_search
from pipeline.artifacts import changes
from pipeline.batches import Examples, Located
from pipeline.checkpoints import Checkpoint, load_checkpoint
from pipeline.config import Config
from pipeline.cores import available_cores
from pipeline.devices import pick_device
from pipeline.dialogs import MAX_TEXT_CHARACTERS, MAX_TURNS, UNDISCLOSED, Dialog, Turn
from pipeline.errors import InputError, StageError
from pipeline.features import bind, stored_recipe
from pipeline.identity import FileDigests, key_of, source_digests
from pipeline.layout import WEIGHTS_FILE, views_of
from pipeline.progress import say
from pipeline.tokens import TokenizedSplit

VIDEO_ID = "video"


class Conversation:
    def __init__(self, config: Config, model: str, video: Path, texts: dict[str, str]) -> None:
        """`texts` holds the video's caption and summary, as far as they are known."""
        self._config, self._device = config, pick_device(config.device)
        self._texts = {name: within_limit(text, name) for name, text in texts.items()}
        self._turns: list[Turn] = []
        names = config.repeats[model][:1] if model in config.repeats else config.members(model)
        self._members = [self._load(name) for name in names]
        if len({tuple(each.vocabulary.words) for each in self._members}) > 1:
            raise InputError(f"the members of {model} have different vocabularies. Run the job.")
        self._features = features_of(video, self._members, config, self._device)

    def _load(self, name: str) -> Checkpoint:
        path = self._config.workdir / views_of("train", name)[WEIGHTS_FILE]
        if not path.exists():
            raise InputError(f"{name} is not trained yet. Run `avsd run {self._config.source}`.")
        checkpoint = load_checkpoint(path, self._device)
        then, now = checkpoint.model.settings.model_dump(), self._config.models[name].model_dump()
        if changed := changes(then, now):
            say(f"{name} is as it was trained, before this change: {', '.join(changed)}", "yellow")
        return checkpoint

    def answer(self, question: str) -> str:
        vocabulary = self._members[0].vocabulary
        question = within_limit(question, "question")
        turns = [*self._turns[1 - MAX_TURNS :], Turn(question=question, answer=UNDISCLOSED)]
        dialog = Dialog(image_id=VIDEO_ID, dialog=turns, **self._texts)
        split, asked = TokenizedSplit.encode([dialog], vocabulary), []
        for (model, _, _), features in zip(self._members, self._features, strict=True):
            example = Examples(split, model.settings, features, last_turns=True)
            asked.append((model, example.batch(np.arange(1), self._device).context))
        answer = vocabulary.decode(beam_search(asked, self._config.decode)[0])
        self._turns.append(Turn(question=question, answer=answer))
        return answer


def within_limit(text: str, what: str) -> str:
    if len(text) > MAX_TEXT_CHARACTERS:
        raise InputError(f"the {what} is over the limit of {MAX_TEXT_CHARACTERS:,} characters")
    return text.encode(errors="replace").decode()


def features_of(
    video: Path, members: Sequence[Checkpoint], config: Config, device: torch.device
) -> list[list[Located]]:
    """By the recipes that each member was trained on, whatever the config says now."""
    digests = source_digests(config.workdir)
    if not (wanted := [each["recipe"] for member in members for each in member.features]):
        return [[] for _ in members]
    for name, recipe in config.recipes.items():  # so that their weights can be found by content
        with suppress(InputError):
            bind(name, recipe, config.precision, digests, download=False)
    recipes = {key_of(settings): recipe_to_repeat(settings, digests) for settings in wanted}
    if any(recipe.is_untrained for recipe in recipes.values()):
        say("This model sees the video through untrained, random weights.", "yellow")
    precision: Any = "fp32" if any(each["precision"] == "fp32" for each in wanted) else "auto"
    with Extractor(Hardware(device, available_cores()), precision) as extractor:
        ((_, outcome),) = extractor.extract([VideoJob(video, recipes)])
    if isinstance(outcome, Failed):
        raise StageError(f"{video}: {outcome.reason}")
    return [
        [
            Located(each["width"], {VIDEO_ID: outcome.rows[key_of(each["recipe"])].features})
            for each in member.features
        ]
        for member in members
    ]


def recipe_to_repeat(settings: dict[str, Any], digests: FileDigests) -> Recipe:
    if (recipe := stored_recipe(settings, digests)) is None:
        raise InputError("this model was trained on imported features, which cannot be made here")
    for key, published in recipe.weight_files().items():
        if getattr(recipe, key) is None:
            raise InputError(
                f"this model was trained on {published.name} weights with SHA-256 {settings[key]}, "
                "which are not here. Use `avsd weights`, or name the file in the config."
            )
    return recipe
