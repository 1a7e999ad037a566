"""Checks all that a graph promises of itself."""

from __future__ import annotations

from opgraph.errors import GraphError, InputTypeError, OpgraphError
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.model import ModelInference
from opgraph.graph.node import Node
from opgraph.graph.typed_store import TypedStore
from opgraph.types import ElementType


def verify(graph: TypedStore) -> None:
    for inner in graph.walk():
        for node in (*(value.node for value in inner.leaves), *inner.nodes, inner._sink):
            try:
                _check_links(inner, node)
            except OpgraphError as error:
                raise node.attach_location(error) from None
    graph.infer()
    root = graph._root()
    fresh = ModelInference(root, root._model()._session.trusts_hints)
    for inner in graph.walk():
        if inner._root() is not root:
            inner.infer()
        elif (kept := inner._result()) is not None:
            _check_types(inner, kept, inner._result(fresh))


def _require(condition: object, problem: str) -> None:
    if not condition:
        raise GraphError(problem)


def _check_links(graph: TypedStore, node: Node) -> None:
    _require(node._owner is graph and (node in graph._members or node is graph._sink), "the graph does not own it")
    for at, value in enumerate(node._operands):
        if value is not None:
            _require(value.node._owner is graph, f"input {at} belongs to another graph")
            _require(value.node._order_index < node._order_index, f"input {at} is computed after it")
            _require((node, at) in value._uses, f"input {at} does not list it as a user")
    for value in node.outputs:
        _require(value in graph._names().find(value._name), f"output {value.index} cannot be found by its name")
        for user, at in value._uses:
            _require(user._owner is graph and user._operands[at] is value, f"{user} is wrongly listed as a user")
    _require(all(inner._parent_node is node for inner in node.subgraphs), "a subgraph belongs to another node")
    captured = [value for inner in node.subgraphs for value in inner.captures]
    _require(captured == node._operands[node._arity :], "its subgraphs capture other values than it takes")
    if node is not graph._sink:
        node._op.check_arity(node.inputs, len(node.outputs))
        node._op.validate()


def _check_types(graph: TypedStore, kept: Inference, fresh: Inference | None) -> None:
    for node in graph.nodes:
        first = node.input(0)
        if first is not None and first.dtype is not ElementType.DYNAMIC and first.dtype not in node._op.element_types:
            raise node.attach_location(InputTypeError(f"it cannot take {first.dtype}"))
        for value in node.outputs:
            ours, right = kept.type(value), fresh and fresh.type(value)
            if str(ours) != str(right):
                raise node.attach_location(GraphError(f"{value.name!r} has the stale type {ours}, in place of {right}"))
