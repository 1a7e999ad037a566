"""Tells which nodes compute the same, so that their data-dependent sizes can be one symbol."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._order import ancestors

if TYPE_CHECKING:
    from ._node import Node


class Numbering:
    def __init__(self) -> None:
        self._first: dict[Node, Node] = {}
        self._by_key: dict[Any, Node] = {}

    def first_like(self, node: Node) -> Node:
        """The first node seen that applies the same op to equal inputs. All upstream must have their types."""
        for pending in ancestors([node], lambda value: value.node not in self._first):
            op = pending._op
            key: Any = pending
            if (
                pending is not node
                and len(pending.outputs) == 1
                and getattr(pending.outputs[0]._type, "is_exact", False)
            ):
                key = pending.outputs[0]._type
            elif pending._inputs and op.deterministic and not op.subgraphs:
                key = (op, len(pending.outputs), *(x and (self._first[x.node], x.index) for x in pending._inputs))
            self._first[pending] = self._by_key.setdefault(key, pending)
        return self._first[node]
