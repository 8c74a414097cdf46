"""A job's dialog files. Planning needs only their outlines, which are kept by content."""

from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from pipeline.config import Config
from pipeline.dialogs import Dialog, identity_of, read_dialogs, turn_by_turn
from pipeline.errors import InputError
from pipeline.files import read_record, write_json
from pipeline.identity import key_of, sha256
from pipeline.scoring.references import Question, References, own_answers, read_references

OUTLINE_VERSION = 1  # raise it when the same file starts to read differently


class Outline(NamedTuple):
    identity: str
    last_turns: list[tuple[str, int]]  # each dialog's video, and the number of its last turn


def split_of(test: str) -> str:
    return f"test_{test}"


class Splits:
    def __init__(self, config: Config) -> None:
        self._config = config
        files = {"train": config.data.train, "valid": config.data.valid}
        files |= {split_of(name): test.dialogs for name, test in config.tests.items()}
        self.paths: dict[str, Path] = {split: path for split, path in files.items() if path}
        self._every_turn = {
            split_of(name) for name, test in config.tests.items() if test.every_turn
        }
        self._parsed: dict[str, list[Dialog]] = {}
        self.outline = cache(self._outline)
        self.references = cache(self._references)
        self.video_ids = cache(lambda split: sorted({v for v, _ in self.outline(split).last_turns}))

    def questions(self, test: str) -> list[Question]:
        return [Question(*each) for each in self.outline(split_of(test)).last_turns]

    def shared_videos(self, split: str, other: str) -> list[str]:
        return sorted(set(self.video_ids(split)) & set(self.video_ids(other)))

    def _read(self, split: str) -> list[Dialog]:
        dialogs = read_dialogs(self.paths[split])
        if split in self._every_turn and not (dialogs := turn_by_turn(dialogs)):
            raise InputError(f"{self.paths[split]} gives no answers, which every_turn needs")
        return dialogs

    def dialogs(self, split: str) -> list[Dialog]:
        outline = self.outline(split)
        if split not in self._parsed:
            if identity_of(dialogs := self._read(split)) != outline.identity:
                raise InputError(f"{self.paths[split]} changed during the run. Run it again.")
            self._parsed[split] = dialogs
        return self._parsed[split]

    def _outline(self, split: str) -> Outline:
        name = key_of(OUTLINE_VERSION, sha256(self.paths[split]), split in self._every_turn)
        path = self._config.workdir / "store" / "outlines" / f"{name}.json"
        if tuple(stored := read_record(path)) == Outline._fields:
            return Outline(**stored)
        dialogs = self._parsed[split] = self._read(split)
        outline = Outline(identity_of(dialogs), [d.last_turn for d in dialogs])
        if self._config.workdir.is_dir():
            with suppress(OSError):
                write_json(path, outline._asdict())
        return outline

    def _references(self, test: str) -> References:
        test_set = self._config.tests[test]
        if not test_set.references:
            return own_answers(test_set.dialogs, self.dialogs(split_of(test)))
        references = read_references(test_set.references)
        references.match(self.questions(test), test_set.dialogs)  # now, not after days of training
        return references
