"""Keeps Python's cycle collector from going over a graph again and again while that grows."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def gc_paused() -> Iterator[None]:
    """For work that makes many objects that last, and little garbage: the collector would take a third of its time."""
    if not gc.isenabled():  # whoever paused it, in this thread or another, will start it again
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
