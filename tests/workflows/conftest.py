import json

import pytest

from tests.videos import scene, tone, write_video

CONFIG = """\
[data]
videos = ["videos"]
train = "train.json"
valid = "valid.json"
min_word_count = 1
[data.test.final]
dialogs = "test.json"
references = "references.json"
[extract]
features = ["tiny_audio"]
precision = "fp32"
[models.video]
features = ["tiny"]
{sizes}
[models.text]
features = []
{sizes}
"""
SIZES = "width = 8\nheads = 2\nlayers = 1\nepochs = 2\nwarmup_steps = 5"
SPLITS = {"train": ["A", "B"], "valid": ["C"], "test": ["E", "D"], "references": ["D", "E"]}


def add_video(path, seed):
    return write_video(path, scene(40, seed=seed), sound=tone(40 / 24, hertz=300 + 100 * seed))


@pytest.fixture
def config(tmp_path, no_java):
    """A whole job that takes a second: five videos, a model that uses them and one that doesn't."""
    folder = tmp_path / "job"
    for seed, name in enumerate("ABCDE"):
        add_video(folder / "videos" / f"{name}.mp4", seed)
    for split, names in SPLITS.items():
        last = "__UNDISCLOSED__" if split == "test" else "he sits down ."
        turns = [
            {"question": "who is it ?", "answer": "one man ."},
            {"question": "<b>and then</b> ?", "answer": last},
        ]
        dialogs = [{"image_id": name, "summary": "a man", "dialog": turns} for name in names]
        (folder / f"{split}.json").write_text(json.dumps({"dialogs": dialogs}))
    (folder / "avsd.toml").write_text(CONFIG.format(sizes=SIZES))
    return folder / "avsd.toml"


def snapshot(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.stat().st_ctime_ns for path in files}
