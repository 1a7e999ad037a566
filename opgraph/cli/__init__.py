"""The `opgraph` command."""

import io
import os
import sys

from opgraph.cli.app import app_for
from opgraph.errors import OpgraphError, UsageError

__all__ = ["main"]


def main(arguments: list[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        try:
            app_for(sys.argv[1:] if arguments is None else arguments)(arguments, prog_name="opgraph")
        finally:
            sys.stdout.flush()
    except SystemExit as stop:
        return int(stop.code or 0)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or Python complains as it exits
        return 141
    except Exception as error:
        if not _report(error):
            raise
        return 2 if isinstance(error, UsageError) else 1
    return 0


def _report(error: Exception) -> bool:
    """Say in one line what went wrong. False if the fault is ours, which a traceback tells better."""
    from opgraph.cli.output import warn
    from opgraph.cli.plugins import place_in_a_custom_op

    if isinstance(error, OpgraphError):
        advice = f"; to go on without that pass, add --skip {error.failed_pass}" if error.failed_pass else ""
        warn(f"error: {error}{advice}")
    elif isinstance(error, MemoryError):
        warn("error: out of memory")
    elif (place := place_in_a_custom_op(error)) is not None:
        warn(f"error: {place}: {type(error).__name__}: {error}")
    else:
        return False
    return True
