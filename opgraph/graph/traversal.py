"""Topological order: walking a graph in it, and keeping a graph in it through edits.

No function here recurses, so the depth of a graph is not bounded by Python's recursion limit.

A graph does not keep its nodes in a list. Each node carries an integer, its *order index*, which is greater than that
of every node upstream, and sorting by it gives a topological order. Indices start far apart, so a new node nearly
always fits between its producers and its users without renumbering anything. They also bound searches: a node cannot
be upstream of one with a lower index.
"""

from __future__ import annotations

import heapq
import itertools
import operator
from collections.abc import Callable, Container, Iterable, Sequence
from typing import TYPE_CHECKING, TypeVar

from opgraph.errors import GraphError, OpgraphError

if TYPE_CHECKING:
    from opgraph.graph.node import Node
    from opgraph.graph.value import Value

_T = TypeVar("_T")


def topological_sort(
    roots: Iterable[_T], predecessors: Callable[[_T], Sequence[_T]], on_cycle: Callable[[_T], Exception]
) -> list[_T]:
    """Return the roots and everything that must precede them, each item after its predecessors.

    The roots keep their relative order where their dependencies allow it.

    Args:
        roots: The items to start from.
        predecessors: Returns the items that must come directly before an item.
        on_cycle: Returns the exception to raise for an item that turns out to precede itself.
    """
    done: dict[_T, None] = {}
    for root in roots:
        if root in done:
            continue
        direct = predecessors(root)
        if all(map(done.__contains__, direct)):  # Roots that are already sorted all take this shortcut.
            done[root] = None
            continue
        # Search depth first. `unvisited` holds the remaining predecessors of each item on the stack.
        unvisited = {root: iter(direct)}
        stack = [root]
        while stack:
            for earlier in unvisited[stack[-1]]:
                if earlier not in done:
                    if earlier in unvisited:
                        raise on_cycle(earlier)
                    unvisited[earlier] = iter(predecessors(earlier))
                    stack.append(earlier)
                    break
            else:
                item = stack.pop()
                del unvisited[item]
                done[item] = None
    return list(done)


def cycle_error(node: Node) -> OpgraphError:
    """Return the error for a node that depends on its own output."""
    return node.attach_location(GraphError("it is part of a cycle"))


def ancestors(roots: Iterable[Node], enter: Callable[[Value], bool] | None = None) -> list[Node]:
    """Return the roots and all the nodes that they depend on, producers first.

    If `enter` is given, the walk goes from a value to its producer only where `enter(value)` is true.
    """

    def producers(node: Node) -> list[Node]:
        return [value.node for value in node._operands if value is not None and (enter is None or enter(value))]

    return topological_sort(roots, producers, cycle_error)


def nodes_upstream(values: Iterable[Value], enter: Callable[[Value], bool]) -> list[Node]:
    """Return the nodes that compute some values, producers first, stopping at each value that `enter` rejects.

    Unlike `ancestors`, this also asks `enter` about the values that it starts from.
    """
    return ancestors([value.node for value in values if enter(value)], enter)


def nodes_between(sources: Container[Value], values: Iterable[Value]) -> list[Node]:
    """Return the nodes that compute `values` from `sources`, producers first."""
    return nodes_upstream(values, lambda value: value not in sources)


def detached_nodes(values: Iterable[Value]) -> list[Node]:
    """Return the nodes that compute some values and belong to no graph yet, producers first."""
    return nodes_upstream(values, lambda value: value.node._owner is None)


def users_of(node: Node) -> list[Node]:
    """Return the nodes that take an output of this node, once per use.

    For a node that makes a graph output, these include the graph's sink, the hidden node that uses all its outputs.
    """
    return [user for value in node.outputs for user, _ in value._uses]


def op_class_key(node: Node) -> tuple[object, ...]:
    """Return a key of a node's op class, whether it is commutative, and the op classes that produce its inputs."""
    op = node._op
    key: list[object] = [type(op), op.is_commutative]
    for value in node._operands[: node._arity]:
        key.append(None if value is None else type(value.node._op))
    return tuple(key)


def nodes_downstream(values: Iterable[Value]) -> list[Node]:
    """Return the producers of some values and all the nodes that depend on those producers, not sorted."""
    reached = dict.fromkeys(value.node for value in values)
    stack = list(reached)
    while stack:
        for user in users_of(stack.pop()):
            if user not in reached:
                reached[user] = None
                stack.append(user)
    return list(reached)


# The order index.

REMOVED_INDEX = -1
"""The order index of a node that has been removed from its graph."""
LEAF_INDEX = 0
"""The order index of a graph's inputs and placeholders. A node that was never in a graph has it too."""
SINK_INDEX = 1 << 200
"""The order index of a graph's sink, the hidden node that uses all its outputs and so comes last."""
INDEX_GAP = 1 << 40
"""The distance between the indices of consecutive nodes in a new graph."""
_MAX_INSERTION_STEP = INDEX_GAP >> 10

by_order_index = operator.attrgetter("_order_index")
"""The sort key that puts the nodes of one graph in topological order."""


def make_room(new_nodes: Sequence[Node], low: int, users: Iterable[Node]) -> dict[Node, int]:
    """Choose order indices for new nodes, moving later nodes back if the gap for them is too small.

    Nodes are moved, lowest index first, until the k nodes to be numbered have a range of more than (k + 1) ** 2 to
    spread over. As in Dietz and Sleator's order-maintenance lists, that slack keeps repeated insertion at one place
    cheap.

    For example, take the chain A -> B -> C with the indices 10, 12 and 100, and insert X between A and B. One node
    needs a range of more than 4, but B is only 2 above A, so B must move too. Two nodes need more than 9, and C is 90
    above A. So X and B are spread evenly over that range, at 40 and 70, and C stays.

    Args:
        new_nodes: The nodes to insert, producers first.
        low: An index that is at least that of every existing node that they use.
        users: The existing nodes that must come after them.

    Returns:
        The index of each new node and each moved node. No node is changed.
    """
    tiebreakers = itertools.count()  # Nodes cannot be compared, so heap entries must never tie.
    queued = dict.fromkeys(users)
    heap = [(user._order_index, next(tiebreakers), user) for user in queued]
    heapq.heapify(heap)
    moved: list[Node] = []
    intervals = len(new_nodes) + 1
    while heap and heap[0][0] - low <= intervals**2:
        _, _, node = heapq.heappop(heap)
        moved.append(node)
        intervals += 1
        for user in users_of(node):
            if user not in queued:
                queued[user] = None
                heapq.heappush(heap, (user._order_index, next(tiebreakers), user))

    step = (heap[0][0] - low) // intervals if heap else INDEX_GAP
    if not moved:
        step = min(step, _MAX_INSERTION_STEP)  # This keeps the new nodes near the place of the edit.
    indices = {node: low + position * step for position, node in enumerate(new_nodes, 1)}
    for position, node in enumerate(moved, len(new_nodes) + 1):
        # A moved node never goes earlier, as it must stay behind its other inputs.
        indices[node] = max(low + position * step, node._order_index)
    return indices
