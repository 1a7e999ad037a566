"""Topological order, without recursion."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from ..errors import GraphError

if TYPE_CHECKING:
    from ._node import Node, Value


def ancestors(roots: Iterable[Node], enter: Callable[[Value], bool] | None = None) -> list[Node]:
    """The roots and all that they depend on, producers first, keeping the roots' order where that allows.

    The walk goes past a value only if `enter` says so.
    """
    done: dict[Node, None] = {}
    for root in roots:
        if root in done:
            continue
        for value in root._inputs:
            if value is not None and value.node not in done:
                break
        else:
            done[root] = None
            continue
        path = {root: iter(root._inputs)}
        stack = [root]
        while stack:
            for value in path[stack[-1]]:
                if value is not None and value.node not in done and (enter is None or enter(value)):
                    if value.node in path:
                        raise value.node.blame(GraphError("it is part of a cycle"))
                    path[value.node] = iter(value.node._inputs)
                    stack.append(value.node)
                    break
            else:
                node = stack.pop()
                del path[node]
                done[node] = None
    return list(done)
