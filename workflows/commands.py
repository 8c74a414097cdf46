"""What each `avsd` command does, and what it prints."""

import json
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from pipeline.errors import StageError, counted
from pipeline.job import ANSWERS_FILE, Job
from pipeline.names import Protocol, Stage
from pipeline.progress import say
from pipeline.report import all_scores
from pipeline.scoring.metrics import METRICS, UNTRAINED_KEY, score_file
from pipeline.scoring.references import read_references
from workflows import worker
from workflows.base import JobTask
from workflows.tasks import STAGE_TASKS

FAILURES_SHOWN = 10


def goal_of(
    config: Path | None,
    overrides: Sequence[str],
    until: Stage,
    force: Stage | None = None,
    *,
    offline: bool = False,
) -> JobTask:
    return STAGE_TASKS[until](
        config=str(config or ""),
        overrides=list(overrides),
        force=force or "",
        started_ns=time.time_ns(),
        offline=offline,
    )


def plan(goal: JobTask, *, as_json: bool) -> None:
    steps = worker.plan(goal)
    if as_json:
        print(json.dumps([step._asdict() for step in steps], indent=1))
    else:
        lines = [f"{step.stage:9} {step.name}: {step.reason}" for step in steps]
        print("\n".join(lines) or "Everything is up to date.")


def bring_up_to_date(goal: JobTask) -> None:
    config = goal.job.config
    config.workdir.mkdir(parents=True, exist_ok=True)
    steps = worker.plan(goal)
    if names := [name for name, recipe in config.recipes.items() if recipe.is_untrained]:
        say(f"Untrained, random weights: {', '.join(names)}. Do not report the results.", "yellow")
    if not steps:
        say("Everything is up to date.")
    for step in steps:
        say(f"{step.stage:9} {step.name}: {step.reason}", "dim")
    try:
        worker.execute(goal)
    finally:
        if any(step.stage == "features" for step in steps):
            show_failures(goal.job)


def show_failures(job: Job) -> None:
    for failure in job.inventory.own_failures()[:FAILURES_SHOWN]:
        say(f"{failure.path}: {failure.reason}", "red")


def check_videos(job: Job) -> None:
    if failures := job.inventory.own_failures():
        log = job.inventory.failure_log.view
        raise StageError(f"{counted(len(failures), 'video')} failed: see {log}")


def run(goal: JobTask, until: Stage) -> None:
    bring_up_to_date(goal)
    job = goal.job
    if until in ("score", "report") and job.scored:
        print_scores({f"{model}/{test}": row for (model, test), row in all_scores(job).items()})
    say(f"The outputs are in {job.config.workdir}")
    if until not in ("scan", "tokens"):
        check_videos(job)


def score(result: Path, references: Path, protocol: Protocol | None, *, as_json: bool) -> None:
    scores = score_file(result, read_references(references), protocol)
    if UNTRAINED_KEY in scores:
        say("These answers come from features with untrained, random weights.", "yellow")
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores({result.name: scores})


def demo(folder: Path) -> None:
    from pipeline import demo  # imports PyAV

    goal = goal_of(demo.prepare(folder), [], "report")
    run(goal, "report")
    job = goal.job
    table = Table("right answers", *job.config.tests, box=box.SIMPLE_HEAD, show_edge=False)
    for model in job.config.models:
        shares = (
            demo.accuracy(
                job.answers(model, name).folder / ANSWERS_FILE, test.references or test.dialogs
            )
            for name, test in job.config.tests.items()
        )
        table.add_row(model, *(f"{share:.0%}" for share in shares))
    table.add_row("chance", *(f"{demo.CHANCE:.0%}" for _ in job.config.tests), style="dim")
    print_table(table)


def print_scores(rows: Mapping[str, Mapping[str, Any]]) -> None:
    table = Table(
        "",
        *METRICS,
        "protocol",
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0,
        collapse_padding=True,
    )
    for name, scores in rows.items():
        values = ("-" if scores[metric] is None else f"{scores[metric]:.3f}" for metric in METRICS)
        table.add_row(name, *values, scores["protocol"])
    print_table(table)


def print_table(table: Table) -> None:
    # Wide enough that no figure is ever cut to fit.
    Console(markup=False, emoji=False, width=400).print("", table)
