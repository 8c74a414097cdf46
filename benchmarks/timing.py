"""Times a function or a whole `avsd` process."""

import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

# A child starts with its parent's peak memory, so a small process stands between it and this one.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(1024 * resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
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
    command = [sys.executable, "-Sc", LAUNCHER, *map(str, (AVSD, *arguments))]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise SystemExit(done.stderr)
    return Timing(what, count, unit, time.perf_counter() - started, int(done.stdout))
