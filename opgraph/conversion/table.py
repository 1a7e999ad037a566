"""Lowerings by op class."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from opgraph.graph import Op, Value

Made = Value | Sequence[Value]
Lowering = Callable[..., Made | None]
_L = TypeVar("_L", bound=Callable[..., Any])


class Lowerings:
    """Other ways to compute an op than its own `decompose`, tried in the order in which they were added.

    Each takes the op and its inputs. It gives the outputs, or only the first of them, or None where it does not apply.
    It knows nothing of the target: the legaliser keeps the first whose nodes can all be written.
    """

    def __init__(self) -> None:
        self._entries: list[tuple[tuple[type[Op], ...], Lowering]] = []

    def of(self, *kinds: type[Op]) -> Callable[[_L], _L]:
        def register(lowering: _L) -> _L:
            self._entries.append((kinds, lowering))
            return lowering

        return register

    def copy(self) -> "Lowerings":
        """A table with the same lowerings, to which more can be added."""
        table = Lowerings()
        table._entries = list(self._entries)
        return table

    def find(self, op: Op) -> list[Lowering]:
        return [lowering for kinds, lowering in self._entries if op.is_a(kinds)]


COMMON = Lowerings()
