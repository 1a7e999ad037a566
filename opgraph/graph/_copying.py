"""Copies of graphs. They go through flat records, so that no depth of graph meets the recursion limit."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ..errors import GraphError
from ..types import map_dims
from ._leaves import Parameter
from ._node import Node, Value, raw_node
from ._order import ancestors

if TYPE_CHECKING:
    from ._graph import Graph

_KEPT = ("name", "_source", "_annotated", "_redeclared")


def _record(node: Node, numbers: dict[Value, int]) -> tuple[Any, ...]:
    inputs = [None if value is None else numbers[value] for value in node._inputs]
    for value in node.outputs:
        numbers[value] = len(numbers)
    outputs = [(value._name, value._hint, value._source) for value in node.outputs]
    return type(node), node._op, node.name, node._source, node._arity, inputs, outputs


def _build(record: tuple[Any, ...], values: list[Value], copy_subgraphs: bool) -> Node:
    kind, op, name, source, arity, numbers, outputs = record
    if op.subgraphs and copy_subgraphs:
        op = op.map_subgraphs(clone)
    inputs = [None if number is None else values[number] for number in numbers]
    at = arity
    for graph in op.subgraphs:
        graph._captured = inputs[at : at + len(graph._placeholders)]
        at += len(graph._placeholders)
    node = raw_node(op, inputs[:arity], len(outputs), name, kind)
    node._source = source
    for value, saved in zip(node.outputs, outputs):
        value._name, value._hint, value._source = saved
    values += node.outputs
    return node


def flatten(graph: Graph) -> tuple[Any, ...]:
    numbers: dict[Value, int] = {}
    records = [_record(node, numbers) for node in (*(value.node for value in graph._leaves()), *graph.nodes)]
    kept = {name: getattr(graph, name) for name in _KEPT}
    return records, len(graph._inputs), len(graph._placeholders), [numbers[v] for v in graph.outputs], kept


def restore(kind: type[Graph], state: tuple[Any, ...], copy_subgraphs: bool = False) -> Graph:
    records, inputs, captures, outputs, kept = state
    values: list[Value] = []
    nodes = [_build(record, values, copy_subgraphs) for record in records]
    graph = kind.__new__(kind)._fill(values[:inputs], [values[at] for at in outputs], "", nodes[inputs + captures :])
    graph._placeholders = values[inputs : inputs + captures]
    graph.__dict__.update(kept)
    return graph


def clone(graph: Graph) -> Graph:
    copy = restore(type(graph), flatten(graph), copy_subgraphs=True)
    copy._captured = list(graph._captured)
    return copy


def copy_nodes(nodes: Sequence[Node], replacements: dict[Value, Value], outputs: Sequence[Value]) -> list[Value]:
    """Copy sorted nodes onto other inputs, uninferred. Returns the counterparts of `outputs`."""
    numbers = {value: at for at, value in enumerate(replacements)}
    values = list(replacements.values())
    for node in nodes:
        cut = {value: numbers.pop(value) for value in node.outputs if value in numbers}
        inputs = [None if value is None else numbers[value] for value in node._inputs]
        saved = [("" if value in cut else value._name, value._hint, None) for value in node.outputs]
        numbers.update({value: len(values) + at for at, value in enumerate(node.outputs)} | cut)
        _build((type(node), node._op, node.name, node._source, node._arity, inputs, saved), values, True)
    return [values[numbers[value]] for value in outputs]


def extract(graph: Graph, inputs: list[Value], outputs: list[Value]) -> Graph:
    graph._infer()
    cut = set(inputs)
    nodes = ancestors([value.node for value in outputs if value not in cut], lambda value: value not in cut)
    parameters = {}
    for value in [*inputs, *(node.outputs[0] for node in nodes if isinstance(node._op, Parameter))]:
        op = value.node._op
        if not isinstance(op, Parameter):
            op = Parameter(type=map_dims(value.type, lambda dim: dim))
        elif value not in cut and op.default is None:
            raise GraphError(f"the outputs also need {value.name!r}, which is not among the given inputs")
        parameters[value] = raw_node(op, []).outputs[0]
        parameters[value]._name = value._name
    results = copy_nodes([node for node in nodes if not isinstance(node._op, Parameter)], parameters, outputs)
    part = type(graph)(parameters.values(), results, graph.name)
    part._source, part._redeclared = graph._source, True
    return part
