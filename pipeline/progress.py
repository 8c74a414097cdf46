"""Messages and progress on standard error: bars on a terminal, plain lines in a log."""

import time
from datetime import timedelta
from typing import Self

from rich import progress
from rich.console import Console
from rich.text import Text

LOG_LINE_SECONDS = 30

# Names and dialogs are users' text, so nothing in them is read as markup.
console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


def say(message: str, style: str | None = None) -> None:
    console.print(message, style=style)


def pace(task: progress.Task) -> str:
    elapsed = task.elapsed or 0
    count = f"{task.completed:,.0f}/{task.total:,.0f} {task.fields['unit']}"
    if not (new := task.completed - task.fields["before"]) or not elapsed:
        return count
    rate = new / elapsed
    if task.finished:
        return f"{count}, {rate:,.2f}/s, took {timedelta(seconds=round(elapsed))}"
    return f"{count}, {rate:,.2f}/s, {timedelta(seconds=round((task.remaining or 0) / rate))} left"


class PaceColumn(progress.ProgressColumn):
    def render(self, task: progress.Task) -> Text:
        return Text(f"{pace(task)}  {task.fields['note']}")


class Bar:
    def __init__(self, title: str, total: int, unit: str, before: int = 0) -> None:
        self._title = title
        self._display = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(20),
            PaceColumn(),
            console=console,
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            disable=not console.is_terminal,
        )
        self._id = self._display.add_task(
            title, total=total, completed=before, before=before, unit=unit, note=""
        )
        self._logged_at = time.monotonic()

    def __enter__(self) -> Self:
        self._display.start()
        return self

    def __exit__(self, *_: object) -> None:
        if console.is_terminal:
            self._display.stop()
        self._log()

    @property
    def completed(self) -> float:
        return self._display.tasks[0].completed

    def resize(self, total: float) -> None:
        self._display.update(self._id, total=total)

    def advance(self, amount: float = 1) -> None:
        self._display.advance(self._id, amount)
        if not console.is_terminal and time.monotonic() - self._logged_at > LOG_LINE_SECONDS:
            self._log()

    def note(self, text: str) -> None:
        self._display.update(self._id, note=text)

    def _log(self) -> None:
        (task,) = self._display.tasks
        say(f"{self._title}: {pace(task)}  {task.fields['note']}".rstrip())
        self._logged_at = time.monotonic()
