"""The process from which decoders are forked, and the signals that they leave to their parent."""

import os
import signal
from multiprocessing import forkserver, resource_tracker

PRELOADED = ["extractors.decoder_pool", "extractors.flow.clips", "extractors.audio"]
TERMINAL_SIGNALS = signal.SIGINT, signal.SIGHUP  # a terminal sends these to every process of a job


def start_fork_server() -> None:
    """Begins the children's slow imports, once for all of them, beside the caller's own."""
    forkserver.set_forkserver_preload(PRELOADED)
    # The server starts with `python -c`, which would prefer packages in the working folder.
    before = os.environ.get("PYTHONSAFEPATH", "")
    os.environ["PYTHONSAFEPATH"] = "1"
    resource_tracker.ensure_running()  # now, as starting it unblocks Ctrl-C
    # The server inherits this mask, which shields it from its first instruction on.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, TERMINAL_SIGNALS)
    try:
        forkserver.ensure_running()
    finally:
        os.environ["PYTHONSAFEPATH"] = before
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def leave_signals_to_parent() -> None:
    """For a child, whose server may have been started by other code, without the mask."""
    for number in TERMINAL_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
