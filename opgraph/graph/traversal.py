"""The nodes that compute some values, back to where a caller stops."""

from collections.abc import Callable, Container, Iterable

from opgraph.graph.node import Node, ancestors
from opgraph.graph.value import Value


def nodes_upstream(values: Iterable[Value], enter: Callable[[Value], bool]) -> list[Node]:
    """Producers first. Unlike `ancestors`, it asks `enter` about the given values too."""
    return ancestors([value.node for value in values if enter(value)], enter)


def nodes_between(given: Container[Value], values: Iterable[Value]) -> list[Node]:
    """Those that compute the values from the given ones."""
    return nodes_upstream(values, lambda value: value not in given)


def detached_nodes(values: Iterable[Value]) -> list[Node]:
    """Those that no graph has claimed yet."""
    return nodes_upstream(values, lambda value: value.node._owner is None)
