"""A work folder of the release opens, whole."""

import io
import json
import sys
import tarfile
from pathlib import Path

import numpy as np
import pytest

from pipeline.feature_dataset import FeatureDataset
from tests.workflows.conftest import outputs

QUESTIONS = "who is there ?\nwhat happens ?\nis there sound ?"
ANSWERS = {  # as the release gave them
    "text": ["one woman .", "the woman down .", "yes , a high tone ."],
    "sound": ["one woman .", "the woman sits down .", "yes , a high tone ."],
}


@pytest.fixture
def job(tmp_path, no_java):
    with tarfile.open(Path(__file__).with_name("format1.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    return tmp_path


def arrays(folder):
    return {
        (path.parent.name.removesuffix("_testset"), path.stem): path.read_bytes()
        for path in folder.glob("*/*.npy")
    }


def test_it_verifies(avsd, job):
    assert avsd("verify", job / "avsd.toml").out == "13 checked\n"


def test_it_exports_and_reads_the_same_rows(avsd, job):
    avsd("export", job / "work", job / "again")
    assert len(arrays(job / "again")) == 15
    assert arrays(job / "again") == arrays(job / "exported")
    item = FeatureDataset(job / "work", ["resnext101", "vggish", "elsewhere"])[0]
    for name, rows in item["features"].items():
        assert np.array_equal(rows, np.load(job / f"exported/{name}/A.npy"))


@pytest.mark.parametrize("model", ANSWERS)
def test_its_models_answer_the_same(avsd, job, monkeypatch, model):
    monkeypatch.setattr(sys, "stdin", io.StringIO(QUESTIONS))
    answers = avsd("ask", job / "avsd.toml", job / "videos/D.mp4", "--model", model).out
    assert answers.splitlines() == ANSWERS[model]


def test_it_needs_no_new_tokens_imports_or_text_only_training(avsd, job):
    planned = {(s["stage"], s["name"]) for s in avsd("plan", job / "avsd.toml", "--json").json}
    assert "tokens" not in {stage for stage, _ in planned}
    assert not planned & {("features", "elsewhere"), ("train", "text"), ("generate", "text/final")}


def test_its_checkpoint_writes_the_same_results(avsd, job):
    config, result = job / "avsd.toml", job / "work/results/text/final.json"
    before, weights = json.loads(result.read_text()), outputs(job / "work")["text/weights"]
    text_only = "--set=extract.features=[]", "--set=models.sound.features=[]"
    avsd("run", config, *text_only, "--force=generate", "--until=generate")
    assert json.loads(result.read_text()) == before
    assert outputs(job / "work")["text/weights"] == weights


def test_it_has_a_report(avsd, job):
    avsd("report", job / "work")
    page = (job / "work/report.html").read_text()
    assert "3.854" in page
    assert "7.500" in page
