"""Plans a task graph, and runs it on one Luigi worker in this process."""

import logging
import traceback
from collections.abc import Iterator

import luigi
from luigi.scheduler import Scheduler
from luigi.worker import Worker

from extractors.errors import SetupError
from pipeline.errors import InputError, StageError
from pipeline.names import STAGES
from pipeline.progress import say
from workflows.base import JobTask, Step
from workflows.tasks import ExtractBucket


def upstream_first(task: JobTask, seen: set[JobTask]) -> Iterator[JobTask]:
    if task not in seen:
        seen.add(task)
        for required in task.deps():
            yield from upstream_first(required, seen)
        yield task


def plan(goal: JobTask) -> list[Step]:
    """Reads and checks every input, so a bad one stops a run before it starts."""
    steps = (step for task in upstream_first(goal, set()) for step in task.steps())
    return sorted(steps, key=lambda step: STAGES.index(step.stage))


def execute(goal: JobTask) -> None:
    """Runs all that can run. Raises after that if any task failed."""
    errors: list[Exception] = []

    def on_failure(task: JobTask, error: Exception) -> None:
        expected = isinstance(error, InputError | StageError | SetupError | OSError)
        message = str(error) if expected else "".join(traceback.format_exception(error))
        if message not in map(str, errors):  # every bucket meets the same bad weights
            say(f"{task.task_family} failed: {message}", "red")
        errors.append(error)

    logger = logging.getLogger("luigi-interface")  # it would repeat each error as a traceback
    logger.handlers, logger.propagate = [logging.NullHandler()], False
    events = luigi.Event.FAILURE, luigi.Event.BROKEN_TASK
    for event in events:
        JobTask.event_handler(event)(on_failure)
    try:
        with Worker(scheduler=Scheduler(), check_complete_on_run=True) as worker:
            worker.add(goal)
            worker.run()
    finally:
        ExtractBucket.release()
        for event in events:
            JobTask.remove_event_handler(event, on_failure)
    if any(isinstance(error, InputError | SetupError) for error in errors):
        raise InputError("the run stopped on bad input. Finished work is kept.")
    if errors or not goal.complete():
        raise StageError("the run did not finish. Finished work is kept.")
