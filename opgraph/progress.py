"""Lets the command line show progress for long loops anywhere in the library.

Library code wraps a loop's items in `track`, which does nothing by default. On a terminal, the command line sets
`tracker` to a function that draws a progress bar. So the library does not depend on any way of displaying progress.
"""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

_T = TypeVar("_T")
tracker: ContextVar[Callable[[Sequence[Any], str], Iterable[Any]] | None] = ContextVar("tracker", default=None)


def track(items: Sequence[_T], description: str) -> Iterable[_T]:
    """Return the items to loop over, reporting progress under `description` if a tracker is set."""
    show_progress = tracker.get()
    return items if show_progress is None else show_progress(items, description)
