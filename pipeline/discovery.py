"""Finds the Charades videos and the AVSD files by their content, and writes a config for them."""

import json
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from pipeline.corpus import walk
from pipeline.dialogs import Dialog, is_undisclosed, read_dialogs
from pipeline.errors import InputError
from pipeline.scoring.references import OFFICIAL_SETS, Question, References, read_references

CHARADES = "https://prior.allenai.org/projects/charades"
AVSD = "https://github.com/hudaAlamri/DSTC7-Audio-Visual-Scene-Aware-Dialog-AVSD-Challenge"
CHARADES_ID = re.compile(r"[0-9A-Z]{5}")
# By their numbers of dialogs and turns.
OFFICIAL_TESTS = {(1710, 6745): "dstc7", (1710, 9405): "dstc8", (1804, 14_203): "dstc10"}
OFFICIAL_VALID_DIALOGS = 1787, 1863  # in the DSTC layout, and in the raw one


@dataclass
class Found:
    videos: list[Path] = field(default_factory=list)
    train: Path | None = None
    valid: Path | None = None
    tests: dict[str, tuple[Path, Path | None]] = field(default_factory=dict)  # with references
    missing: list[str] = field(default_factory=list)


def discover(folders: Sequence[Path]) -> Found:
    dialogs: dict[Path, list[Dialog]] = {}
    references: list[References] = []
    for path in (path for folder in folders for path in walk(folder, frozenset({"json"}))):
        if any((parent / "store" / "latest").is_dir() for parent in path.parents[:4]):
            continue  # the results in a work folder
        with suppress(InputError):
            dialogs[path] = read_dialogs(path)
        with suppress(InputError):
            references.append(read_references(path))
    tests = {
        p: d for p, d in dialogs.items() if any(is_undisclosed(e.dialog[-1].answer) for e in d)
    }
    ids = {path: [dialog.image_id for dialog in each] for path, each in dialogs.items()}
    tested = {video for path in tests for video in ids[path]}
    # Of the files that disclose all, those about test videos are references or results.
    train, valid = train_and_valid({p: each for p, each in ids.items() if tested.isdisjoint(each)})
    asked = tested.union(*(ids[path] for path in (train, valid) if path))
    videos, present = video_folders(folders, asked)
    found = Found(videos, train, valid, test_sets(tests, references))
    found.missing = what_is_missing(found, len(asked - present), len(asked))
    return found


def test_sets(
    dialogs: dict[Path, list[Dialog]], references: list[References]
) -> dict[str, tuple[Path, Path | None]]:
    found: dict[str, tuple[Path, Path | None]] = {}
    for path, each in dialogs.items():
        size = len(each), sum(len(dialog.dialog) for dialog in each)
        name = OFFICIAL_TESTS.get(size) or re.sub(r"[^A-Za-z0-9]+", "_", path.stem).strip("_")[:64]
        # Some system's results would fit an official test set just as well as its references do.
        usable = [
            r for r in references if size not in OFFICIAL_TESTS or r.identity in OFFICIAL_SETS
        ]
        found.setdefault(name or "test", (path, references_of(path, each, usable)))
    return found


def train_and_valid(ids: dict[Path, list[str]]) -> tuple[Path | None, Path | None]:
    """From each file's video ids: the official validation set is known by its size.

    Without it, the largest file is for training, and the largest about other videos validates.
    """
    by_size = sorted(ids, key=lambda path: -len(ids[path]))

    def largest_apart_from(other: Path) -> Path | None:
        return next((path for path in by_size if set(ids[other]).isdisjoint(ids[path])), None)

    for count in OFFICIAL_VALID_DIALOGS:
        for valid in (path for path in by_size if len(ids[path]) == count):
            train = largest_apart_from(valid)
            return train if train and len(ids[train]) > count else None, valid
    return (by_size[0], largest_apart_from(by_size[0])) if by_size else (None, None)


def references_of(path: Path, dialogs: list[Dialog], candidates: list[References]) -> Path | None:
    """The file with the most references for exactly these questions, then with the closest name.

    Between two that still differ it does not guess.
    """

    def merit(each: References) -> tuple[int, int]:
        alike = os.path.commonprefix([path.name, each.path.name])  # noqa: RUF071 - by letters
        return sum(map(len, each.answers.values())), len(alike)

    asked = {Question(*dialog.last_turn) for dialog in dialogs}
    fitting = [each for each in candidates if each.answers.keys() == asked]
    highest = max(map(merit, fitting), default=None)
    best = [each for each in fitting if merit(each) == highest]
    return best[0].path if len({each.identity for each in best}) == 1 else None


def video_folders(roots: Sequence[Path], asked: set[str]) -> tuple[list[Path], set[str]]:
    """With the ids that they hold. Of two copies of the videos, it takes the smaller."""
    held: dict[Path, dict[str, Path]] = {}
    for path in (path for root in roots for path in walk(root)):
        if path.stem in asked or CHARADES_ID.fullmatch(path.stem):
            held.setdefault(path.parent, {})[path.stem] = path

    def merit(folder: Path) -> tuple[int, int]:
        return -len(held[folder]), sum(
            p.stat().st_size for p in held[folder].values() if p.exists()
        )

    chosen: list[Path] = []
    present: set[str] = set()
    for folder in sorted(held, key=merit):
        if not held[folder].keys() & present:
            chosen.append(folder)
            present |= held[folder].keys()
    return sorted(chosen), present


def what_is_missing(found: Found, absent: int, asked: int) -> list[str]:
    lacking = {
        "the training dialogs": not found.train,
        "the validation dialogs": not found.valid,
        "a test set": not found.tests,
    }
    lacking |= {f"the references of {name}": not file for name, (_, file) in found.tests.items()}
    missing = [f"{what}: see {AVSD}" for what, is_lacking in lacking.items() if is_lacking]
    if absent or not found.videos:
        what = f"{absent:,} of the dialogs' {asked:,} videos" if found.videos else "the videos"
        missing.append(
            f"{what}: Charades_v1_480 and, for test sets, Charades_vu17_test, at {CHARADES}"
        )
    return missing


def config_text(found: Found, folder: Path) -> str:
    def quoted(path: Path) -> str:
        inside = path.resolve().is_relative_to(folder.resolve())
        text = os.path.relpath(path.resolve(), folder.resolve()) if inside else str(path.absolute())
        return json.dumps(text, ensure_ascii=False)

    def line(key: str, value: str | None, example: str) -> str:
        return f"{key} = {value}" if value else f"# {key} = {example}  # not found"

    def file(key: str, path: Path | None, example: str) -> str:
        return line(key, quoted(path) if path else None, f'"{example}"')

    videos = f"[{', '.join(map(quoted, found.videos))}]" if found.videos else None
    lines = [
        "# Check it with `avsd doctor`, then `avsd run` it. Paths are relative to this file.",
        'workdir = "work"',
        "\n[data]",
        line("videos", videos, '["Charades_v1_480", "Charades_vu17_test"]'),
        file("train", found.train, "train_set4DSTC7-AVSD.json"),
        file("valid", found.valid, "valid_set4DSTC7-AVSD.json"),
    ]
    for name, (dialogs, references) in sorted(found.tests.items()):
        lines += [f"\n[data.test.{name}]", file("dialogs", dialogs, "")]
        lines.append(file("references", references, f"{dialogs.stem}_multiref.json"))
    features = '["resnext101"]  # or i3d_rgb, i3d_flow, vggish' if videos else "[]  # text only"
    lines += [
        "\n[models.main]",
        'preset = "mtn-pointer"  # "mtn-pointer-small" suits a CPU',
        f"features = {features}",
    ]
    return "\n".join(lines) + "\n"
