"""Fills a new graph."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from opgraph.errors import GraphError, OpgraphError
from opgraph.graph.adoption import Claim, copy_node, make_kin
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import Node, ancestors, raw_node
from opgraph.graph.size_inputs import Surroundings, downstream
from opgraph.graph.store import Store, check_names, parameter_op, stray, with_one_symbol_per_name
from opgraph.graph.value import Value
from opgraph.types import ValueType
from opgraph.types.value_types import UNKNOWN_TYPE


def make_placeholder(outer: Value, kind: ValueType = UNKNOWN_TYPE) -> Value:
    """A parameter to stand for a captured value. `kind` is its type until a graph holds the subgraph."""
    inner = raw_node(Parameter(type=kind), []).outputs[0]
    inner._name = outer._name
    return inner


def typed_placeholder(outer: Value) -> Value:
    try:
        return make_placeholder(outer, outer.local_type)
    except OpgraphError:
        return make_placeholder(outer)


@gc_paused()
def build(graph: Store, inputs: Sequence[Value], outputs: Sequence[Value], captures: Iterable[Value]) -> None:
    """Claim the inputs, and all that lies between them and the outputs. An error leaves everything as it was."""
    for value in inputs:
        if not isinstance(value, Value) or type(value.node._op) is not Parameter:
            raise GraphError(f"graph inputs must be parameters, found {value!r}")
    captured = {outer: typed_placeholder(outer) for outer in captures}
    given = {*inputs, *captured}
    by_kin = {value._kin: value for value in (*inputs, *captured) if value._kin is not None}
    leaves = [*inputs, *captured]
    around = Surroundings(graph.opsets.get("", 1), leaves, lambda: downstream(leaves))
    claim = Claim(outputs, lambda value: value if value in given else by_kin.get(value._kin), around)
    for node in claim.nodes:
        if type(node._op) is Parameter:
            raise stray(node.outputs[0])
    check_names("inputs", inputs)
    check_names("outputs", outputs)
    with_one_symbol_per_name({value: parameter_op(value).type for value in (*inputs, *captured.values())})

    own = {value: claimed(value) for value in dict.fromkeys(inputs)}
    graph._inputs = tuple(own[value] for value in inputs)
    graph._placeholders, graph._captured = tuple(captured.values()), list(captured)
    results = claim.carry_out(graph, own | captured, [value.node for value in (*own.values(), *captured.values())])
    _finish(graph, results)


def claimed(parameter: Value) -> Value:
    if parameter.node._owner is None:
        return parameter
    (copy,) = copy_node(parameter.node, []).outputs
    make_kin(parameter, copy)
    return copy


def assemble(
    graph: Store,
    inputs: Sequence[Value],
    outputs: Sequence[Value],
    nodes: Iterable[Node],
    captures: Mapping[Value, Value | None],
    is_in_order: bool = False,
) -> None:
    """Take over loose nodes, in this order where that is possible, whether or not an output needs them.

    `captures` has the outer value for each placeholder, or None where the node that will hold the graph supplies it.
    `is_in_order` promises that the nodes are new, are all that there are, and come after their producers.
    """
    graph._inputs, graph._placeholders = tuple(inputs), tuple(captures)
    graph._captured = [outer for outer in captures.values() if outer is not None]
    listed = [*(value.node for value in graph.leaves), *nodes]
    if is_in_order:
        graph._enrol(listed)
    else:
        graph._adopt(ancestors([*listed, *(value.node for value in outputs)]))
    _finish(graph, outputs)


def _finish(graph: Store, outputs: Sequence[Value | None]) -> None:
    graph._sink._become(graph._sink._op, outputs)
    graph._rank_anew(graph._members)
    graph._name_all(graph._members)
    graph._touched.clear()
