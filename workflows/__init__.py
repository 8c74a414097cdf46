"""The Luigi tasks and the command line."""

import sys

# `luigi --module workflows` finds the tasks here. `avsd --help` does not wait for them.
if "luigi" in sys.modules:
    from workflows import tasks  # noqa: F401
