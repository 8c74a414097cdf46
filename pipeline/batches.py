"""Turns of dialogs as examples, and examples as batches of similar length."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from models.inputs import Context, Stream, stream
from models.settings import EOS, SOS, ModelSettings, TextSource
from pipeline.feature_store import RowsOnDisk
from pipeline.tokens import Ids, Texts, TokenizedSplit

# Training sorts this many batches' worth at a time: little padding, yet new company each epoch.
BATCHES_PER_POOL = 50
VIDEO_TEXT_FIELDS = {
    "summary": ["summary"],
    "caption": ["caption"],
    "both": ["caption", "summary"],
    "none": [],
}

Indices = NDArray[np.intp]


class Batch(NamedTuple):
    context: Context
    answers: Stream  # from SOS on, without EOS


class Located(NamedTuple):
    width: int
    places: Mapping[str, RowsOnDisk | NDArray[Any]]  # by video id

    def read(self, video_id: str) -> NDArray[Any]:
        place = self.places.get(video_id, np.zeros(self.width, np.float32))
        return place.read() if isinstance(place, RowsOnDisk) else place.reshape(-1, self.width)


def wrapped(*parts: Ids) -> list[int]:
    return [SOS, *(token for part in parts for token in part.tolist()), EOS]


class Examples:
    """Every turn with a known answer or, with `last_turns`, the last turn of each dialog.

    A dialog whose video lacks a feature is left out of the former, and sees a row of zeros in the
    latter.
    """

    def __init__(
        self,
        split: TokenizedSplit,
        settings: ModelSettings,
        features: Sequence[Located],
        *,
        last_turns: bool = False,
    ) -> None:
        self._sources = settings.text_sources
        texts, dialogs = split.texts, range(len(split.video_ids))
        self._features, self._video_ids = features, split.video_ids
        whole = [all(video in each.places for each in features) for video in split.video_ids]
        self.missing_videos = sorted(
            {v for v, ok in zip(split.video_ids, whole, strict=True) if not ok}
        )
        usable = split.disclosed & np.repeat(whole, np.diff(split.turn_offsets))
        fields = VIDEO_TEXT_FIELDS[settings.video_text]
        self._video_texts = Texts.join([wrapped(*(texts[f][d] for f in fields)) for d in dialogs])
        # Turn t is utterances 2t and 2t + 1, so any history is one slice of these ids.
        self._utterances = Texts.join(
            [
                wrapped(texts[field][turn])
                for turn in range(len(split.disclosed))
                for field in ("question", "answer")
            ]
        )
        self._turns = split.turn_offsets[1:] - 1 if last_turns else np.flatnonzero(usable)
        self._dialogs = np.searchsorted(split.turn_offsets, self._turns, side="right") - 1
        earliest = split.turn_offsets[self._dialogs]
        if settings.history_turns != "all":
            earliest = np.maximum(earliest, self._turns - settings.history_turns)
        self._history_spans = self._utterances.offsets[2 * np.stack([earliest, self._turns], 1)]
        history_lengths = np.diff(self._history_spans)[:, 0]
        self._lengths = history_lengths + np.diff(self._video_texts.offsets)[self._dialogs]

    def __len__(self) -> int:
        return len(self._turns)

    def batch_count(self, size: int) -> int:
        return -(-len(self) // size)

    def sorted_batches(self, size: int, among: Indices | None = None) -> list[Indices]:
        among = np.arange(len(self)) if among is None else among
        order = among[np.argsort(self._lengths[among], kind="stable")]
        return np.split(order, range(size, len(order), size))

    def shuffled_batches(self, size: int, rng: np.random.Generator) -> list[Indices]:
        pool_size = size * BATCHES_PER_POOL
        pools = np.split(rng.permutation(len(self)), range(pool_size, len(self), pool_size))
        batches = [batch for pool in pools for batch in self.sorted_batches(size, pool)]
        return [batches[i] for i in rng.permutation(len(batches))]

    def batch(self, indices: Indices, device: torch.device) -> Batch:
        turns, dialogs = self._turns[indices], self._dialogs[indices]
        texts: dict[TextSource, list[Ids]] = {
            # Without its first token an empty history would attend to padding.
            "history": [
                np.append(SOS, self._utterances.ids[start:end])
                for start, end in self._history_spans[indices]
            ],
            "summary": [self._video_texts[dialog] for dialog in dialogs],
            "query": [self._utterances[2 * turn] for turn in turns],
        }
        videos = [self._video_ids[dialog] for dialog in dialogs]
        answers = [self._utterances[2 * turn + 1][:-1] for turn in turns]

        def sent(arrays: Sequence[NDArray[Any]], dtype: torch.dtype) -> Stream:
            return stream([torch.as_tensor(each, dtype=dtype) for each in arrays], device)

        context = Context(
            {name: sent(texts[name], torch.int64) for name in self._sources},
            [sent(list(map(feature.read, videos)), torch.float32) for feature in self._features],
        )
        return Batch(context, sent(answers, torch.int64))
