"""The run at a glance, as one HTML file."""

from importlib import resources
from pathlib import Path
from typing import Any

from pipeline.files import read_json
from pipeline.job import ANSWERS_FILE, REPORT_FILE, SCORES_FILE, TRAINING_FILE, Job
from pipeline.names import METRICS

SAMPLE_ANSWERS = 8


def all_scores(job: Job) -> dict[tuple[str, str], dict[str, Any]]:
    """By model and test set, for those that have been scored. Seeds count only by their mean."""
    shown = [pair for pair in job.scored if pair[0] in job.config.published]
    tests = list(job.config.tests)
    artifacts = {pair: job.scores(*pair) for pair in sorted(shown, key=lambda p: tests.index(p[1]))}
    return {
        pair: read_json(a.folder / SCORES_FILE) for pair, a in artifacts.items() if a.is_stored()
    }


def write_report(job: Job, folder: Path) -> None:
    from jinja2 import Environment, StrictUndefined  # planning imports this module

    inventory = job.inventory
    checkpoints = {model: job.checkpoint(model) for model in job.config.models}
    source = resources.files(__package__).joinpath("report.html.jinja").read_text("utf-8")
    template = Environment(autoescape=True, undefined=StrictUndefined).from_string(source)
    page = template.render(
        metrics=METRICS,
        scores=all_scores(job),
        features=[
            (store.feature, len(inventory.sources[name]) - len(inventory.without(name)))
            for name, store in inventory.stores.items()
        ],
        failures=inventory.own_failures(),
        models={
            model: read_json(checkpoint.folder / TRAINING_FILE)
            | {"seconds": checkpoint.record()["seconds"]}
            for model, checkpoint in checkpoints.items()
        },
        samples={
            pair: read_json(job.answers(*pair).folder / ANSWERS_FILE)["dialogs"][:SAMPLE_ANSWERS]
            for pair in job.answered
        },
    )
    (folder / REPORT_FILE).write_text(page, encoding="utf-8", errors="xmlcharrefreplace")
