"""Gathers what the work folder shows, and fills the template."""

from collections.abc import Collection, Iterator
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, StrictUndefined

from pipeline.artifacts import STAGE_VERSIONS, latest_records
from pipeline.config import Config
from pipeline.failures import FailureLog
from pipeline.feature_store import indexes_in
from pipeline.files import read_json
from pipeline.identity import source_digests
from pipeline.layout import SAMPLES_FILE, SCORES_FILE, TRAINING_FILE, views_of
from pipeline.names import METRICS
from pipeline.report.features import Indexed, read_index

HISTOGRAM_BARS = 24


class Output(NamedTuple):
    folder: Path
    seconds: float

    def read(self, file: str) -> Any:
        return read_json(self.folder / file) if (self.folder / file).exists() else {}


Outputs = dict[str, dict[str, Output]]  # by stage, then by name


def shown_outputs(workdir: Path, names: Collection[str] | None) -> Outputs:
    outputs: Outputs = {stage: {} for stage in STAGE_VERSIONS}
    for stage, name, _, record in latest_records(workdir):
        folder = workdir / "store" / stage / record.get("key", "?")
        views = (workdir / view for view in views_of(stage, name).values())  # gone if outdated
        is_shown = folder.is_dir() and all(view.exists() for view in views)
        if is_shown and (names is None or stage == "tokens" or name in names):
            outputs[stage][name] = Output(folder, record["seconds"])
    return outputs


def render(workdir: Path, config: Config | None = None) -> str:
    """With a config, only its own outputs are shown, beside the published scores that it gives."""
    paths = indexes_in(workdir)
    names = None
    if config:
        paths = {n: p for n, p in paths.items() if n in config.recipes or n in config.imports}
        models = *config.models, *config.model_tables
        names = {*config.models, *(f"{m}/{test}" for m in models for test in config.tests)}
    indexes = {name: read_index(path) for name, path in paths.items()}
    outputs = shown_outputs(workdir, names)
    videos = {
        v: facts
        for each in indexes.values()
        for v, facts in each.videos.items()
        if "frames" in facts
    }
    samples = []
    if videos:
        from pipeline.report.samples import sample_videos  # imports torch

        samples = sample_videos(indexes, source_digests(workdir))
    source = resources.files(__package__).joinpath("page.html.jinja").read_text("utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    logs = {name: output.read(TRAINING_FILE) for name, output in outputs["train"].items()}
    return template.render(
        metrics=METRICS,
        scores=list(score_rows(outputs, config)),
        stages=list(stage_rows(indexes, outputs)),
        indexes=indexes,
        videos=videos,
        silent=sorted(video for video, facts in videos.items() if not facts["has_audio"]),
        failures=FailureLog(workdir).shown(),
        lengths=histogram([facts["duration"] for facts in videos.values()]),
        rates=histogram([f["frames"] / f["duration"] for f in videos.values() if f["duration"]]),
        samples=samples,
        logs=logs,
        answers=list(answer_tables(outputs)),
    )


def score_rows(outputs: Outputs, config: Config | None) -> Iterator[dict[str, Any]]:
    for name in sorted(outputs["score"], key=lambda name: name.split("/")[::-1]):
        model, test = name.split("/")
        published = config.published.get(model, {}).get(test) if config else None
        ours = outputs["score"][name].read(SCORES_FILE)
        yield {"model": model, "test": test, "ours": ours, "paper": published}


def stage_rows(
    indexes: dict[str, Indexed], outputs: Outputs
) -> Iterator[tuple[str, str, float, str]]:
    """Each stage with what it made, its seconds and its throughput."""

    def rate(count: float, seconds: float, unit: str) -> str:
        return f"{count / seconds:,.1f}{unit}" if count and seconds else ""

    for name, each in indexes.items():
        yield (
            "features",
            name,
            each.seconds,
            rate(each.seconds_of_video, each.seconds, "x real time"),
        )
    for stage, made in outputs.items():
        for name, output in made.items() if stage != "report" else ():
            count, unit = 0, ""
            if stage == "train":
                log = output.read(TRAINING_FILE)
                count, unit = log["examples"] * len(log["epochs"]), " examples/s"
            elif stage == "generate":
                count, unit = output.read(SAMPLES_FILE)["count"], " answers/s"
            yield stage, name, output.seconds, rate(count, output.seconds, unit)


def answer_tables(outputs: Outputs) -> Iterator[tuple[str, list[tuple[dict[str, Any], list[str]]]]]:
    for name, output in outputs["generate"].items():
        dialogs, scored = output.read(SAMPLES_FILE)["dialogs"], outputs["score"].get(name)
        wanted = scored.read(SAMPLES_FILE).get("references") if scored else None
        yield name, list(zip(dialogs, wanted or [[]] * len(dialogs), strict=False))


def histogram(values: list[float]) -> dict[str, Any]:
    counts, edges = np.histogram(values, HISTOGRAM_BARS, (0, 1.02 * max(values, default=1)))
    return {"counts": counts.tolist(), "end": edges[-1], "median": np.median(values or [0])}
