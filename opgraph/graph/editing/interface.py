"""Edits to a graph's inputs and outputs, and to names."""

from __future__ import annotations

from collections.abc import Sequence

from opgraph.errors import GraphError, UsageError
from opgraph.graph.adoption import counterpart
from opgraph.graph.builder import claimed
from opgraph.graph.editing.steps import Undo, plan, take_back
from opgraph.graph.leaves import Parameter, constant_op
from opgraph.graph.node import ancestors
from opgraph.graph.ordering import SINK_INDEX
from opgraph.graph.store import Store, check_names, parameter_op, stray, with_one_symbol_per_name
from opgraph.graph.value import Value, annotations_or_none


def add_input(graph: Store, value: Value) -> Value:
    if not isinstance(value, Value) or type(value.node._op) is not Parameter:
        raise GraphError(f"a graph input must be a parameter, found {value!r}; to cut a graph, use `extract`")
    if (own := counterpart(graph, value)) in graph.leaves:
        raise GraphError(f"{value.name!r} is an input already")
    if any(other is not own for other in graph._names().find(value.name)):
        raise GraphError(f"the graph has a tensor named {value.name!r} already")
    with_one_symbol_per_name({leaf: parameter_op(leaf).type for leaf in (*graph.leaves, value)})
    if own is None:  # otherwise an edit has brought it in
        own = claimed(value)
        graph._adopt([own.node])
        graph._name_all([own.node])
    own.node._order_index = 0
    _set_inputs(graph, [*graph.inputs, own])
    return own


def remove_input(graph: Store, value: Value) -> None:
    if value not in graph.inputs:
        raise UsageError(f"{value.name!r} is no input of the graph {graph.name!r}")
    default = parameter_op(value).default
    if value.is_used and default is None:
        if value.node in ancestors([graph._sink, *(node for node in graph.nodes if node._op.has_effects)]):
            user = value.users[0] if value.users else "an output"
            raise GraphError(f"the input {value.name!r} is needed by {user}; `replace` it first")
        reached = {value.node}
        for node in graph.nodes:
            if any(x is not None and x.node in reached for x in node._operands):
                reached.add(node)
        graph._discard(node for node in graph.nodes if node in reached)
    if value.is_used and default is not None:
        value.node._op, value.node._order_index, value.source = constant_op(default), 1, annotations_or_none(value)
    else:
        graph._remove(value.node)
    _set_inputs(graph, [other for other in graph.inputs if other is not value])


def _set_inputs(graph: Store, inputs: Sequence[Value]) -> None:
    graph._inputs = tuple(inputs)
    graph._start_over()
    graph._publish()


def add_output(graph: Store, value: Value) -> Value:
    owner = value.node.graph
    if owner is not None and owner is not graph and graph in owner._scopes():
        raise GraphError(f"{value.name!r} lies in a subgraph, so it cannot be an output of the graph outside")
    undo = Undo()
    try:
        claim = plan(graph, [value], undo, SINK_INDEX)
        for node in claim.nodes:
            if type(node._op) is Parameter:
                raise stray(node.outputs[0])
        if counterpart(graph, value) is None:
            check_names("outputs", [*graph.outputs, value])
    except BaseException:
        take_back(graph, undo)
        raise
    (own,) = claim.carry_out(graph)
    assert own is not None
    graph._place(claim.added, max((anchor.node._order_index for anchor in claim.anchors), default=0), [])
    graph._name_all(claim.added)
    if own not in graph.outputs:
        _set_outputs(graph, [*graph.outputs, own])
    return own


def remove_output(graph: Store, value: Value) -> None:
    if value not in graph.outputs:
        raise UsageError(f"{value.name!r} is no output of the graph {graph.name!r}")
    _set_outputs(graph, [other for other in graph.outputs if other is not value])
    graph._discard([value.node])
    graph._publish()


def _set_outputs(graph: Store, outputs: Sequence[Value]) -> None:
    graph._sink._become(graph._sink._op, outputs)
    graph._touched.append(graph._sink)
    graph._publish()


def rename(graph: Store, value: Value, name: str) -> None:
    if not isinstance(name, str) or not name:
        raise UsageError(f"a name must be some text, found {name!r}")
    for inner in graph.walk():
        if any(other is not value and other not in inner.placeholders for other in inner._names().find(name)):
            raise GraphError(f"the graph has a tensor named {name!r} already")
    value.name = name
