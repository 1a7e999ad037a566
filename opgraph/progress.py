"""Lets the command line show progress for long loops anywhere in the library."""

from collections.abc import Callable, Iterable, Sequence
from contextvars import ContextVar
from typing import Any, TypeVar

_T = TypeVar("_T")
tracker: ContextVar[Callable[[Sequence[Any], str], Iterable[Any]] | None] = ContextVar("tracker", default=None)


def track(items: Sequence[_T], description: str) -> Iterable[_T]:
    show = tracker.get()
    return show(items, description) if show else items
