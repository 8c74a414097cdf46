"""What a file shows of the question that an answer or a reference is for."""

import base64
import hashlib
import re
import unicodedata
from typing import NamedTuple

FINGERPRINT_CHARACTERS = 5  # 30 bits
NOT_ALPHANUMERIC = re.compile(r"[\W_]+")
CLAUSE = re.compile(r'[^\n.:?!>\]"]+[\s.:?!>\]"]*')
MAX_CLAUSES = 8  # of a question within a prompt, and of the instructions after it
MAX_TURN_DIGITS = 100  # Python refuses to convert far longer numbers


class Question(NamedTuple):
    video_id: str
    turn: int | None  # from 0


class Asked(NamedTuple):
    question: Question
    shows_turn: bool
    text: str  # for messages
    wordings: frozenset[str]  # the fingerprints of what may be the question; empty if unknown

    @classmethod
    def named(cls, question: Question, prompt: object = None) -> "Asked":
        """By an id, and perhaps by the prompt that a model was given."""
        text = prompt if isinstance(prompt, str) else ""
        return cls(question, question.turn is not None, text, wordings_of(*questions_in(text)))

    @classmethod
    def ending_a_dialog(cls, question: Question, words: object) -> "Asked":
        """A dialog of one turn does not show its turn: many files keep only the last."""
        text = words if isinstance(words, str) else ""
        return cls(question, bool(question.turn), text, wordings_of(text))

    def agrees_with(self, other: "Asked") -> bool:
        """Whether nothing that both show is different."""
        if self.shows_turn and other.shows_turn and self.question != other.question:
            return False
        return not (self.wordings and other.wordings and self.wordings.isdisjoint(other.wordings))


def fingerprint(text: str) -> str:
    """Of its letters and digits alone, so that case, spacing and punctuation do not count."""
    letters = NOT_ALPHANUMERIC.sub("", unicodedata.normalize("NFC", text).casefold())
    digest = hashlib.sha256(letters.encode()).digest()
    return base64.b64encode(digest[:6]).decode()[:FINGERPRINT_CHARACTERS]


NO_WORDS = frozenset({fingerprint("")})


def wordings_of(*texts: str) -> frozenset[str]:
    return frozenset(map(fingerprint, texts)) - NO_WORDS if any(texts) else frozenset()


def questions_in(prompt: str) -> list[str]:
    """The prompt, and each run of its clauses that no further question follows.

    A prompt may put tags and earlier turns before its question, and instructions after it.
    """
    if not prompt:
        return []
    clauses = CLAUSE.findall(prompt)
    last = max((place for place, each in enumerate(clauses, 1) if "?" in each), default=0)
    ends = range(max(last, 1), len(clauses) + 1)
    near = {*ends[:MAX_CLAUSES], *ends[-MAX_CLAUSES:]}
    runs = (clauses[start:end] for end in near for start in range(max(0, end - MAX_CLAUSES), end))
    return [prompt, *map("".join, runs)]


def split_turn(name: str) -> Question:
    """From `<video id>_<turn>`, or from a video id alone."""
    video_id, _, turn = name.rpartition("_")
    has_turn = video_id and turn.isdecimal() and len(turn) <= MAX_TURN_DIGITS
    return Question(video_id, int(turn)) if has_turn else Question(name, None)
