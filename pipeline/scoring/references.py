"""Reference answers and result files, paired by video and never by position."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, Field

from pipeline.dialogs import Dialog, Text, VideoId, entries, is_undisclosed, read_dialog_file
from pipeline.errors import InputError, counted, some
from pipeline.identity import key_of
from pipeline.names import Protocol

OFFICIAL_SETS: dict[str, Protocol] = {  # by `References.identity`
    "f50b05938014ee68eb9e": "dstc7",  # six references
    "79baa2bf15ed725dcbae": "dstc7",  # one reference
    "c2cbecbe4ad487f620aa": "dstc8",
    "4995a8bc3410c141b09b": "dstc10",
}


class Question(NamedTuple):
    video_id: str
    turn: int | None  # from 0


class AnsweredTurn(BaseModel):
    answer: Text | Annotated[list[Text], Field(min_length=1, max_length=100)]


class AnsweredDialog(BaseModel):
    image_id: VideoId
    dialog: Annotated[list[AnsweredTurn], Field(min_length=1)]

    @property
    def question(self) -> Question:
        return Question(self.image_id, len(self.dialog) - 1)


class CocoImage(BaseModel):
    id: int | str
    name: VideoId  # <video id>_<turn>

    @property
    def question(self) -> Question:
        video_id, _, turn = self.name.rpartition("_")
        has_turn = video_id and turn.isdecimal()
        return Question(video_id, int(turn)) if has_turn else Question(self.name, None)


class CocoAnnotation(BaseModel):
    image_id: int | str
    caption: Text


@dataclass(frozen=True)
class References:
    path: Path
    answers: dict[Question, list[str]]

    @cached_property
    def identity(self) -> str:
        return key_of(sorted((q.video_id, str(q.turn), sorted(a)) for q, a in self.answers.items()))

    @property
    def protocol(self) -> Protocol:
        return OFFICIAL_SETS.get(self.identity, "dstc8")

    def match(self, asked: list[Question], source: Path) -> dict[Question, int]:
        """For each reference question, its place in `asked`.

        The turn counts only where a video has several, as results often keep just the last turn.
        """
        per_video = Counter(question.video_id for question in self.answers)
        places: dict[Question, list[int]] = {}
        for place, question in enumerate(asked):
            places.setdefault(question, []).append(place)
            places.setdefault(Question(question.video_id, None), []).append(place)
        found = {}
        for question in self.answers:
            any_turn = places.get(question._replace(turn=None), [])
            alone = per_video[question.video_id] == 1
            found[question] = places.get(question) or (any_turn if alone else [])
        if missing := [question.video_id for question, each in found.items() if not each]:
            raise InputError(
                f"{source} lacks {counted(len(missing), 'dialog')} of {self.path}: {some(missing)}"
            )
        if repeated := [question.video_id for question, each in found.items() if len(each) > 1]:
            raise InputError(f"{source} has more than one dialog for {some(repeated)}")
        return {question: each[0] for question, each in found.items()}


def read_references(path: Path) -> References:
    """Takes the COCO caption format, or dialogs whose last answer is a text or a list of texts."""
    content = read_dialog_file(path)
    listed: list[tuple[Question, list[str]]] = []
    if isinstance(content, dict) and "annotations" in content:
        captions: dict[int | str, list[str]] = {}
        for annotation in entries(path, content, "annotations", CocoAnnotation):
            captions.setdefault(annotation.image_id, []).append(annotation.caption)
        for image in entries(path, content, "images", CocoImage):
            listed.append((image.question, captions.get(image.id, [])))
    else:
        for dialog in entries(path, content, "dialogs", AnsweredDialog):
            answer = dialog.dialog[-1].answer
            listed.append((dialog.question, [answer] if isinstance(answer, str) else answer))
    return as_references(path, listed)


def own_answers(path: Path, dialogs: list[Dialog]) -> References:
    last = [(Question(*d.last_turn), [d.dialog[-1].answer]) for d in dialogs]
    return as_references(path, last)


def as_references(path: Path, listed: list[tuple[Question, list[str]]]) -> References:
    if hidden := [
        q.video_id for q, texts in listed if not texts or any(map(is_undisclosed, texts))
    ]:
        raise InputError(f"{path} gives no reference answer for {some(hidden)}")
    if repeated := [q.video_id for q, n in Counter(q for q, _ in listed).items() if n > 1]:
        raise InputError(f"{path} lists the same turn twice for {some(repeated)}")
    return References(path, dict(listed))


def last_answers(path: Path, content: object) -> list[tuple[Question, str]]:
    answers = []
    for dialog in entries(path, content, "dialogs", AnsweredDialog):
        answer = dialog.dialog[-1].answer
        if not isinstance(answer, str) or is_undisclosed(answer):
            raise InputError(f"{path}: {dialog.image_id} does not end with one answer to score")
        answers.append((dialog.question, answer))
    return answers
