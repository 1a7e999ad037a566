"""Runs shape rules over nodes: all of a graph, what one value needs, or what one edit changed.

Facts flow along edges as types do. So a rule relies only on nodes upstream of it, what is learnt inside a branch
stays there, and an edit's effects end where neither types nor facts change.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from ..dims import NO_FACTS, Facts
from ..errors import LimitError, OpgraphError, ShapeError
from ..types import ValueType, dims_in, map_dims
from ._context import Context, Namer, Requirement, Strength
from ._leaves import Constant, Result
from ._order import ancestors
from ._rules import Inferred, apply_rule, memo

if TYPE_CHECKING:
    from ._graph import Graph
    from ._node import Node

MAX_NESTING = 30
_orders = itertools.count(1)


def check_nesting(depth: int) -> None:
    if depth > MAX_NESTING:
        raise LimitError(f"subgraphs and functions are nested deeper than the limit of {MAX_NESTING}")


def infer_node(node: Node, namer: Namer | None = None, depth: int = 0) -> None:
    """Infer a node whose inputs have their types."""
    op = node._op
    if type(op) is Constant:
        node.outputs[0]._type = op.value.type
        return
    facts = NO_FACTS
    types: list[Any] = []
    for value in node._inputs:
        if value is None:
            types.append(None)
        else:
            types.append(value._type)
            if value._facts is not facts and value._facts is not NO_FACTS:
                facts = facts.merge(value._facts)
    outputs = node.outputs
    inferred = memo.get((op, facts, len(outputs), *types)) if op._memoised else None
    if inferred is None:
        ctx = Context(facts, len(outputs), namer, depth)
        if not op._memoised:
            ctx.hints = [value._hint for value in outputs]
        try:
            inferred = apply_rule(op, types, ctx)
        except OpgraphError as error:
            if isinstance(error, ShapeError) and error.node is None:
                error.args = (f"{error.args[0]} (inputs: {', '.join(str(t) for t in types[:6] if t is not None)})",)
            raise node.blame(error) from None
        # Only at the top: a body's nodes run many times, on other data.
        if (
            namer
            and outputs
            and not depth
            and not ctx._reusable
            and (twin := namer.numbering.first_like(node)) is not node
        ):
            inferred = Inferred(tuple(v._type for v in twin.outputs), facts.merge(twin.outputs[0]._facts), ())
    kinds, facts, node._requirements = inferred
    for value, kind in zip(outputs, kinds):
        value._type, value._facts = kind, facts


def infer_nodes(nodes: Iterable[Node], namer: Namer | None = None, depth: int = 0) -> None:
    remaining = iter(nodes)
    for node in remaining:
        node._order = next(_orders)
        try:
            infer_node(node, namer, depth)
        except OpgraphError:
            forget([node, *remaining])
            raise


def forget(nodes: Iterable[Node]) -> None:
    for node in nodes:
        node._requirements = ()
        for value in node.outputs:
            value._type = None
            if value._refined:
                value._refined.clear()


def infer_ancestors(node: Node) -> None:
    """Infer whatever has not been, up to and including this node."""
    if node.outputs and node.outputs[0]._type is not None:
        return
    for pending in ancestors([node], lambda value: value._type is None):
        pending._check_arity()
        infer_nodes([pending])


def propagate(changed: Iterable[Node]) -> OpgraphError | None:
    """Infer these nodes again, then each node whose inputs changed. Returns the first fault.

    A faulty node and those after it are left uninferred, so that reading a type there raises the fault.
    """
    queued = set(changed)
    heap = [(node._order, id(node), node) for node in queued]
    heapq.heapify(heap)
    faults: dict[Node, OpgraphError] = {}
    first = set(queued)
    while heap:
        node = heapq.heappop(heap)[2]
        queued.remove(node)
        faults.pop(node, None)
        before = [(value._type, value._facts) for value in node.outputs]
        inputs = [value for value in node._inputs if value is not None]
        moved = any(value.node._order >= node._order for value in inputs)
        try:
            if node in first:
                first.remove(node)
                forget([node])
                if moved:
                    ancestors([node])  # an edit may have closed a cycle
                order = node._order
                infer_ancestors(node)
                moved = any(value.node._order >= order for value in inputs)
                node._order = order
            elif any(value._type is None for value in inputs):
                forget([node])
            else:
                infer_node(node)
        except OpgraphError as error:
            forget([node])
            faults[node] = error
        failed = any(value._type is None for value in node.outputs)
        if moved:
            node._order = next(_orders)
        for value, old in zip(node.outputs, before):
            if (moved and not failed) or (value._type, value._facts) != old:
                for user in value._uses:
                    if user not in queued and type(user._op) is not Result:
                        queued.add(user)
                        heapq.heappush(heap, (user._order, id(user), user))
    return next(iter(faults.values()), None)


def infer_subgraph(
    graph: Graph, inputs: Sequence[ValueType], ctx: Context, facts: Facts
) -> tuple[list[ValueType], list[Requirement]]:
    """The output types and requirements of a subgraph, given the types of its inputs and then its captures."""
    check_nesting(ctx.depth + 1)
    for value, kind in zip(graph._leaves(), inputs, strict=True):
        value._type, value._facts = kind, facts
    nodes = graph.nodes
    infer_nodes(nodes, ctx._namer, ctx.depth + 1)
    return [value._type for value in graph.outputs], [found for node in nodes for found in node._requirements]


def refine(graph: Graph) -> None:
    """Clear each min, max and broadcast that the model as a whole settles, such as `min(seq, 64)` before a check.

    The results hold whenever the model runs. They are kept beside the types, so no rule or rewrite builds on them.
    """
    values = [value for node in graph.nodes for value in node.outputs]
    clamped = {kind for kind in {value._type for value in values} if any(dim.is_clamped for dim in dims_in(kind))}
    if not clamped:
        return
    facts = NO_FACTS
    for value in graph.outputs:
        facts = facts.merge(value._facts)
    for requirement in dict.fromkeys(found for node in graph.nodes for found in node._requirements):
        if requirement.strength is Strength.SPEC:
            facts = facts.learn(requirement.condition)
    simpler = {kind: map_dims(kind, facts.simplify) for kind in clamped}
    refined = {value: simpler[value._type] for value in values if value._type in simpler}
    for value in (*graph.inputs, *values):
        value._refined = refined
