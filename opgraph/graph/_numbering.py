"""Tells which nodes compute the same, so that their data-dependent sizes can be one symbol."""

from collections.abc import Callable, Hashable

from ..types import TensorType, ValueType
from ._node import Node, ancestors
from ._op import Op
from ._value import Value


class Numbering:
    def __init__(self, type_of: Callable[[Value], ValueType]) -> None:
        self._type_of = type_of
        self._asked: set[Node] = set()
        self._first_with: dict[Op, Node] = {}
        self._first: dict[Node, Node] = {}
        self._by_key: dict[Hashable, Node] = {}

    def first_like(self, node: Node) -> Node:
        """The first node asked about that applies the same op to equal inputs. All upstream must have their types."""
        self._asked.add(node)
        if not self._is_comparable(node) or (earliest := self._first_with.setdefault(node._op, node)) is node:
            return node
        for pending in ancestors([earliest, node], lambda value: value.node not in self._first):
            if pending not in self._first:
                self._first[pending] = self._by_key.setdefault(self._key(pending), pending)
        return self._first[node]

    def _key(self, node: Node) -> Hashable:
        kind = self._type_of(node.outputs[0]) if node not in self._asked and len(node.outputs) == 1 else None
        if isinstance(kind, TensorType) and kind.is_exact:
            return kind
        if not self._is_comparable(node):
            return node
        return node._op, len(node.outputs), *(x and (self._first[x.node], x.index) for x in node._operands)

    def _is_comparable(self, node: Node) -> bool:
        if not node._operands or not node.outputs or node._op.subgraphs:
            return False
        return node._op.is_deterministic_for(x and self._type_of(x) for x in node._operands)

    def __contains__(self, node: Node) -> bool:
        """Whether an answer so far has depended on this node."""
        return node in self._asked or node in self._first

    def __bool__(self) -> bool:
        return bool(self._asked)
