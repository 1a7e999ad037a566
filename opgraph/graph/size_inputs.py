"""Dims that were given as inputs. When a graph claims them, they become nodes that compute them from shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from opgraph.errors import GraphError
from opgraph.graph.leaves import Parameter, Sizes
from opgraph.graph.node import Node, ancestors, users_of
from opgraph.graph.value import Value, type_or_none
from opgraph.types import TensorType
from opgraph.upcalls import Upcalls


class SizeBuilder(Protocol):
    def read_from(self, tensor: Value, kind: TensorType) -> None: ...
    def build(self, sizes: Sizes) -> Value | None: ...


class Surroundings(NamedTuple):
    """Where sizes can be read. The nodes that `further` gives are searched only for what is nowhere else."""

    opset: int
    leaves: Iterable[Value]
    further: Callable[[], Iterable[Node]]


def computed_sizes(nodes: Sequence[Node], at_hand: Iterable[Value], around: Surroundings) -> dict[Value, Value]:
    """A value for each `Sizes` among some sorted nodes, which take their other inputs from `at_hand`."""
    builder: SizeBuilder = Upcalls.size_builder(around.opset)
    made: dict[Value, Value] = {}
    known = dict.fromkeys([*around.leaves, *at_hand])
    _read_from(builder, known)
    blocked = _build_all(builder, nodes, made)
    if blocked:  # such as the count of a NonZero of which nothing else is used
        further = ancestors([*around.further(), *blocked], lambda value: value not in known)
        blocked = _build_all(builder, [node for node in further if known.keys().isdisjoint(node.outputs)], made)
    for node in nodes:
        if isinstance(op := node._op, Sizes) and node in blocked:
            advice = "a subgraph must capture a tensor that has it"
            raise GraphError(f"{op} cannot be computed from the shape of any tensor at hand; {advice}")
    return made


def _read_from(builder: SizeBuilder, values: Iterable[Value]) -> None:
    for value in values:
        if isinstance(kind := type_or_none(value), TensorType) and kind.static_shape is None:
            builder.read_from(value, kind)


def _build_all(builder: SizeBuilder, nodes: Sequence[Node], made: dict[Value, Value]) -> dict[Node, None]:
    """Returns the nodes that stay without their sizes. No shape is read from those, so there can be no cycle."""
    while True:
        blocked: dict[Node, None] = {}
        for node in nodes:
            if type(node._op) is Parameter or any(x is not None and x.node in blocked for x in node._operands):
                blocked[node] = None
            elif not isinstance(node._op, Sizes):
                _read_from(builder, node.outputs)
            elif (value := builder.build(node._op)) is not None:
                made[node.outputs[0]] = value
            else:
                blocked[node] = None
        if len(blocked) in (0, len(nodes)):
            return blocked
        nodes = list(blocked)


def downstream(values: Iterable[Value]) -> list[Node]:
    """All the nodes that have been built on these values."""
    found = dict.fromkeys(value.node for value in values)
    stack = list(found)
    while stack:
        fresh = [user for user in dict.fromkeys(users_of(stack.pop())) if user not in found]
        found.update(dict.fromkeys(fresh))
        stack += fresh
    return list(found)
