"""Ctrl-C and SIGTERM, which both stop a run cleanly."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

SIGNALS = signal.SIGINT, signal.SIGTERM


def stop(_number: int) -> None:
    # Let the saving finish. Outside it a second Ctrl-C ends the process, which is safe too.
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    raise KeyboardInterrupt


@contextmanager
def handled(action: Callable[[int], None] = stop) -> Iterator[None]:
    before = {each: signal.signal(each, lambda number, _: action(number)) for each in SIGNALS}
    try:
        yield
    finally:
        for each, handler in before.items():
            signal.signal(each, handler)


@contextmanager
def deferred() -> Iterator[list[int]]:
    """Holds them back until the block ends. The list tells the block to end soon."""
    received: list[int] = []
    with handled(received.append):
        yield received
    if received:
        signal.raise_signal(received[0])
        raise KeyboardInterrupt  # even if that signal is ignored: the block has ended early
