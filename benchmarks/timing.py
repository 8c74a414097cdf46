"""Times a function or a whole `avsd` process."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

AVSD = Path(sys.executable).with_name("avsd")


class Timing(NamedTuple):
    what: str
    amount: float
    unit: str
    seconds: float
    peak_bytes: int = 0  # of the largest process

    def __str__(self) -> str:
        memory = f"{self.peak_bytes / 1e9:.2f} GB" if self.peak_bytes else ""
        pace = f"{self.amount / self.seconds:,.2f} {self.unit}/s"
        return f"{self.what:48}{self.amount:8,.0f} in {self.seconds:6.2f} s {pace:>24}  {memory}"


def time_call(what: str, count: float, unit: str, call: Callable[[], object]) -> Timing:
    started = time.perf_counter()
    call()
    return Timing(what, count, unit, time.perf_counter() - started)


def time_avsd(what: str, count: float, unit: str, *arguments: object) -> Timing:
    """From its start to its exit."""
    started = time.perf_counter()
    command = [str(each) for each in (AVSD, *arguments)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE) as process:
        said = process.stderr.read().decode() if process.stderr else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(said)
    return Timing(what, count, unit, time.perf_counter() - started, 1024 * usage.ru_maxrss)
