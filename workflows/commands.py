"""What each `avsd` command does, and what it prints."""

import json
import time
from collections.abc import Sequence
from pathlib import Path

from pipeline.errors import StageError, counted
from pipeline.job import ANSWERS_FILE, Job
from pipeline.names import Protocol, Stage
from pipeline.progress import say
from pipeline.report import all_scores
from pipeline.scoring.metrics import UNTRAINED_KEY, compare, score_file
from pipeline.scoring.references import read_references
from workflows import worker
from workflows.base import JobTask
from workflows.tables import Row, comparison_rows, print_scores, print_table, score_rows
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
        print_scores(
            row
            for (model, test), scores in all_scores(job).items()
            for row in score_rows(f"{model}/{test}", scores, job.config.published[model].get(test))
        )
    say(f"The outputs are in {job.config.workdir}")
    if until not in ("scan", "tokens"):
        check_videos(job)


def score(
    result: Path,
    references: Path,
    against: Path | None,
    protocol: Protocol | None,
    *,
    as_json: bool,
) -> None:
    wanted = read_references(references)
    scored = score_file(result, wanted, protocol)
    scores = scored.as_json()
    rows = [*score_rows(str(result), scores, None)]
    if against:
        other = score_file(against, wanted, protocol)
        scores["against"] = compare(scored, other)
        rows += [
            *score_rows(str(against), other.as_json(), None),
            *comparison_rows(scores["against"]),
        ]
    if UNTRAINED_KEY in scores:
        say("These answers come from features with untrained, random weights.", "yellow")
    if as_json:
        print(json.dumps(scores, indent=1))
    else:
        print_scores(rows)


def demo(folder: Path) -> None:
    from pipeline import demo  # imports PyAV

    goal = goal_of(demo.prepare(folder), [], "report")
    run(goal, "report")
    job = goal.job
    tests = {name: file for name, test in job.config.tests.items() if (file := test.references)}
    rows: list[Row] = []
    for model in job.config.models:
        answers = {name: job.answers(model, name).folder / ANSWERS_FILE for name in tests}
        shares = (demo.accuracy(answers[name], file) for name, file in tests.items())
        rows.append(([model, *(f"{share:.0%}" for share in shares)], None))
    rows.append((["chance", *[f"{demo.CHANCE:.0%}"] * len(tests)], "dim"))
    print_table(["right answers", *tests], rows)
