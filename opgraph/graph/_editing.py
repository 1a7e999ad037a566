"""Structural edits."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from ..errors import GraphError
from ..types import UNKNOWN_TYPE
from . import _inference
from ._leaves import Identity, Parameter, Result
from ._node import Edits, Node, Value, raw_node
from ._order import ancestors

if TYPE_CHECKING:
    from ._graph import Graph


def placeholder(outer: Value) -> Value:
    """The parameter that stands for a captured value inside a subgraph."""
    inner = raw_node(Parameter(type=outer._type or UNKNOWN_TYPE), []).outputs[0]
    inner._name, inner._type = outer._name, outer._type
    return inner


def capture(graph: Graph, captures: list[Value]) -> None:
    inside = {outer: placeholder(outer) for outer in captures}
    for node in ancestors([graph._sink], lambda value: value not in inside):
        if any(value in inside for value in node._inputs):
            node._rewire([inside.get(value, value) if value else None for value in node._inputs])
    graph._captured, graph._placeholders = list(inside), list(inside.values())


def is_output(value: Value) -> bool:
    return any(type(node._op) is Result for node in value._uses)


def keeps_its_name(value: Value) -> bool:
    """Whether the name is part of a graph's interface."""
    return type(value.node._op) is Parameter or is_output(value)


def can_merge(old: Value, new: Value) -> bool:
    """False where both names must stay, so that the replacement would only be an Identity."""
    return old is not new and not (is_output(old) and keeps_its_name(new))


def redirect(graph: Graph, old: Value, new: Value, spare: Collection[Node] = ()) -> list[Node]:
    """Move the uses of `old` to `new` without touching types. Returns the nodes that changed."""
    sink = graph._sink
    users = [node for node in old._uses if node not in spare and type(node._op) is not Result]
    if sink in old._uses:
        result = new
        if keeps_its_name(new):
            result = raw_node(Identity(), [new]).outputs[0]
            result._type, result._facts = new._type, new._facts
        if type(old.node._op) is not Parameter:
            result._name, result._hint, result._source = old._name, old._hint, old._source
            old._name, old._source = "", None
        sink._swap(old, result)
    elif not new._name and type(old.node._op) is not Parameter and not spare:
        new._name, old._name = old._name, ""
    for node in users:
        node._swap(old, new)
    return users


def discard(nodes: Iterable[Node]) -> None:
    """Remove those of the nodes that nothing uses, and then whatever only they used."""
    stack = list(nodes)
    while stack:
        node = stack.pop()
        if not node._removed and type(node._op) is not Parameter and not any(v._uses for v in node.outputs):
            node._unlink()
            stack += [value.node for value in node._inputs if value is not None]
            Edits.note()


def replace(graph: Graph, old: Value | Node, new: Value | Node) -> None:
    olds, news = (x.outputs if isinstance(x, Node) else (x,) for x in (old, new))
    if any(value._uses for value in olds[len(news) :]):
        raise GraphError(f"{old} has {len(olds)} outputs in use, but its replacement has {len(news)}")
    # What `new` is made from keeps `old`, so that a node can be put in after it.
    upstream = set(ancestors([value.node for value in news]))
    spare = {user for value in olds for user in value._uses if user in upstream}
    changed = [node for a, b in zip(olds, news) if a is not b for node in redirect(graph, a, b, spare)]
    discard([olds[0].node])
    if (error := _inference.propagate(changed)) is not None:
        raise error
