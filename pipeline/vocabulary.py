"""Words and their ids."""

from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

from models.settings import SPECIAL_WORDS, UNK
from pipeline.dialogs import Dialog, is_undisclosed
from pipeline.errors import InputError
from pipeline.files import check_format, read_json, write_json

VOCABULARY_FORMAT = 1
VOCABULARY_FILE = "vocabulary.json"


def split_words(text: str) -> list[str]:
    """The DSTC files are tokenized already."""
    return [] if is_undisclosed(text) else text.lower().split()


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        self.words = list(words)
        # A dialog that spells "<eos>" must not end a sentence.
        self._ids = {word: i for i, word in enumerate(words) if word not in SPECIAL_WORDS}

    def __len__(self) -> int:
        return len(self.words)

    @classmethod
    def count(cls, dialogs: Iterable[Dialog], min_count: int) -> Self:
        """Captions and summaries both count, so that all models share one vocabulary."""
        counts: Counter[str] = Counter()
        for dialog in dialogs:
            turns = (text for turn in dialog.dialog for text in (turn.question, turn.answer))
            for text in (dialog.caption, dialog.summary, *turns):
                counts.update(split_words(text))
        kept = [w for w, count in counts.items() if count >= min_count and w not in SPECIAL_WORDS]
        if not kept:
            raise InputError(
                f"no word occurs {min_count} times in data.train. Lower data.min_word_count."
            )
        return cls([*SPECIAL_WORDS, *kept])

    @classmethod
    def load(cls, path: Path) -> Self:
        content = read_json(path)
        check_format(path, content.get("format_version"), VOCABULARY_FORMAT)
        return cls(content["words"])

    def save(self, path: Path) -> None:
        write_json(path, {"format_version": VOCABULARY_FORMAT, "words": self.words})

    def encode(self, text: str) -> list[int]:
        return [self._ids.get(word, UNK) for word in split_words(text)]

    def decode(self, ids: Iterable[int]) -> str:
        return " ".join(self.words[i] for i in ids)
