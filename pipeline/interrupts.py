"""Ctrl-C and SIGTERM, which both raise KeyboardInterrupt."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

SIGNALS = signal.SIGINT, signal.SIGTERM


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Holds them back until the block ends. The list tells the block to end soon."""
    received: list[int] = []
    before = {each: signal.signal(each, lambda n, _: received.append(n)) for each in SIGNALS}
    try:
        yield received
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # in case that signal is ignored: the block has ended early
