"""Copies of graphs. They go through flat records, so that no depth of graph meets the recursion limit."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opgraph.errors import GraphError
from opgraph.graph.adoption import copy_node
from opgraph.graph.builder import assemble
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.leaves import Parameter
from opgraph.graph.node import Node, parameter, raw_node
from opgraph.graph.op import Op
from opgraph.graph.store import Store
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import Value, annotations_or_none
from opgraph.types import ValueType
from opgraph.types.value_types import without_elements


class _Record(NamedTuple):
    kind: type[Node]
    op: Op
    name: str
    source: object
    arity: int
    operands: list[int | None]
    outputs: list[tuple[str, ValueType | None, object, tuple[str, ...]]]


class Flat(NamedTuple):
    """A graph in which values are numbers. The inputs come first, then the placeholders."""

    records: list[_Record]
    inputs: list[int]
    placeholders: list[int]
    outputs: list[int]


@gc_paused()
def flatten(graph: Store) -> Flat:
    numbers: dict[Value, int] = {}
    records = []
    for node in dict.fromkeys((*(value.node for value in graph.leaves), *graph.nodes)):
        operands = [None if value is None else numbers[value] for value in node._operands]
        for value in node.outputs:
            numbers[value] = len(numbers)
        outputs = [(value._name, value._hint, value.source, value.aliases) for value in node.outputs]
        records.append(_Record(type(node), node._op, node.name, node.source, node._arity, operands, outputs))
    ends = graph.inputs, graph.placeholders, graph.outputs
    return Flat(records, *([numbers[value] for value in values] for values in ends))


@gc_paused()
def unflatten(graph: Store, flat: Flat) -> None:
    values: list[Value] = []
    nodes = []
    for kind, op, name, source, arity, numbers, outputs in flat.records:
        operands = [None if number is None else values[number] for number in numbers]
        nodes.append(node := raw_node(op, operands[:arity], len(outputs), name, kind))
        if op.subgraphs:
            node._become(node._op, operands[:arity], operands[arity:])
        node.source = source
        for value, saved in zip(node.outputs, outputs):
            value._name, value._hint, value.source, value.aliases = saved
        values += node.outputs
    inputs, placeholders, results = ([values[at] for at in numbers] for numbers in flat[1:])
    assemble(graph, inputs, results, nodes, dict.fromkeys(placeholders))


def copy_nodes(nodes: Sequence[Node], replacements: Mapping[Value, Value], outputs: Sequence[Value]) -> list[Value]:
    """Loose copies of sorted nodes, on other inputs. Returns the counterparts of `outputs`."""
    copies = dict(replacements)
    for node in nodes:
        for old, new in zip(node.outputs, copy_node(node, [x and copies[x] for x in node._operands]).outputs):
            new.source, new.aliases = annotations_or_none(old), ()
            if copies.setdefault(old, new) is not new:
                new._name = ""
    return [copies[value] for value in outputs]


def copy_between(inputs: Sequence[Value], outputs: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """Loose parameters and results for the part of a graph between these values."""
    cut = set(inputs)
    nodes = nodes_between(cut, outputs)
    parameters = {}
    for value in [*inputs, *(node.outputs[0] for node in nodes if isinstance(node._op, Parameter))]:
        op = value.node._op
        if not isinstance(op, Parameter):
            parameters[value] = parameter(value._name, without_elements(value.type))
        elif value in cut or op.default is not None:
            parameters[value] = raw_node(op, []).outputs[0]
            parameters[value]._name = value._name
        else:
            raise GraphError(f"the outputs also need {value.name!r}, which is not among the given inputs")
        parameters[value].source = annotations_or_none(value)
    results = copy_nodes([node for node in nodes if not isinstance(node._op, Parameter)], parameters, outputs)
    return list(parameters.values()), results
