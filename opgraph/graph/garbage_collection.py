"""Pausing Python's cycle collector, which would otherwise scan a growing graph again and again."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """Pause the cycle collector within a block, or within a function that this decorates.

    Use it for work that creates many long-lived objects and little garbage, such as loading or copying a graph. The
    collector would take a third of the time of such work.
    """
    if not gc.isenabled():  # Whoever paused it, in this thread or another, will enable it again.
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
