"""Runs a job on SLURM, through submitit."""

import signal
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import submitit
from submitit.core.utils import FailedJobError, FailedSubmissionError

from pipeline.errors import InputError

MAX_REQUEUES = 100
DEFAULT_MINUTES = 240  # short enough for most partitions
WARNING_SECONDS = 120  # before the time limit, to save a model's state


class Run:
    """`avsd run` as a child. When SLURM wants the node, it is stopped cleanly and queued again."""

    def __init__(self, arguments: Sequence[str]) -> None:
        self.arguments = list(arguments)
        self._child: subprocess.Popen[bytes] | None = None

    def __call__(self) -> None:
        command = [sys.executable, "-P", "-m", "workflows", *self.arguments]
        # SLURM's warning may reach every process of the job, but is meant for submitit.
        self._child = subprocess.Popen(
            command, preexec_fn=lambda: signal.signal(signal.SIGUSR2, signal.SIG_IGN)
        )
        while self._child.poll() is None:  # `wait` holds a lock that `checkpoint` would wait for
            time.sleep(0.2)
        if self._child.returncode:  # it has said why, which a traceback would only bury
            sys.exit(self._child.returncode)

    def checkpoint(self) -> submitit.helpers.DelayedSubmission:
        if self._child:
            self._child.terminate()
            self._child.wait()
        return submitit.helpers.DelayedSubmission(Run(self.arguments))


def submit(
    arguments: Sequence[str], logs: Path, jobs: int, options: dict[str, str | bool]
) -> list[Any]:
    """`options` are those of sbatch, without their dashes."""
    if submitit.SlurmExecutor.affinity() < 0:
        raise InputError("SLURM's commands are not on this machine")
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MAX_REQUEUES)
    executor.update_parameters(
        job_name="avsd",
        time=DEFAULT_MINUTES,
        signal_delay_s=WARNING_SECONDS,
        stderr_to_stdout=True,
        additional_parameters={"requeue": True, **options},
        # Else a `pipeline` or `workflows` package in the working folder would hide ours.
        setup=["export PYTHONSAFEPATH=1"],
    )
    try:
        return [executor.submit(Run(arguments)) for _ in range(jobs)]
    except (FailedJobError, FailedSubmissionError) as error:
        raise InputError(f"SLURM refused the job: {error}") from error
