"""Tells which nodes compute the same, so that their data-dependent sizes can be one symbol."""

from collections.abc import Callable, Hashable

from ..types import TensorType, ValueType
from ._node import Node, ancestors
from ._value import Value


class Numbering:
    def __init__(self, type_of: Callable[[Value], ValueType]) -> None:
        self._type_of = type_of
        self._first: dict[Node, Node] = {}
        self._by_key: dict[Hashable, Node] = {}

    def first_like(self, node: Node) -> Node:
        """The first node seen that applies the same op to equal inputs. All upstream must have their types."""
        if not _is_comparable(node):
            return self._first.setdefault(node, node)
        for pending in ancestors([node], lambda value: value.node not in self._first):
            key: Hashable = pending
            kind = self._type_of(pending.outputs[0]) if pending is not node and len(pending.outputs) == 1 else None
            if isinstance(kind, TensorType) and kind.is_exact:
                key = kind
            elif _is_comparable(pending):
                inputs = (x and (self._first[x.node], x.index) for x in pending._operands)
                key = (pending._op, len(pending.outputs), *inputs)
            self._first[pending] = self._by_key.setdefault(key, pending)
        return self._first[node]

    def __contains__(self, node: Node) -> bool:
        """Whether an answer so far has depended on this node."""
        return node in self._first

    def __bool__(self) -> bool:
        return bool(self._first)


def _is_comparable(node: Node) -> bool:
    return bool(node._operands and node.outputs) and node._op.deterministic and not node._op.subgraphs
