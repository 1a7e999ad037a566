"""Checks of a graph's invariants.

`verify` implements `Graph.verify`. It checks the links between nodes, and compares the types that have been updated
edit by edit with those that inference from scratch gives. The functions after it check a graph's inputs and outputs,
and also run whenever a graph is built or its interface is edited.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from opgraph.dims.expr import merge_symbols_by_name, replace_symbols
from opgraph.errors import GraphError, InputTypeError, OpgraphError, ShapeError
from opgraph.graph.inference.engine import Inference
from opgraph.graph.inference.model import ModelInference
from opgraph.graph.node import Node
from opgraph.graph.value import Value
from opgraph.types import ElementType, ValueType
from opgraph.types.value_types import dims_in, map_dims

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


def verify(graph: Graph) -> None:
    """Raise an error for the first broken invariant in a graph or its subgraphs."""
    for scope in graph.walk():
        leaf_nodes = [value.node for value in scope.leaves]
        for node in (*leaf_nodes, *scope.nodes, scope._sink):
            try:
                _check_structure(scope, node)
            except OpgraphError as error:
                raise node.attach_location(error) from None

    graph.infer()
    root = graph._inference_cache.root()
    from_scratch = ModelInference(root.graph, root.model()._session.trusts_hints)
    for scope in graph.walk():
        cache = scope._inference_cache
        if cache.root() is not root:  # Its parent node does not infer it, so it is inferred by itself.
            scope.infer()
            continue
        incremental = cache.current()
        if incremental is not None:
            _check_types(scope, incremental, cache.current(from_scratch))


def _require(condition: bool, problem: str) -> None:
    if not condition:
        raise GraphError(problem)


def _check_structure(graph: Graph, node: Node) -> None:
    """Check a node's owner, its place in the order, its use lists, its subgraphs, its arity and its attributes."""
    _require(node._owner is graph and (node in graph._members or node is graph._sink), "the graph does not own it")
    for index, value in enumerate(node._operands):
        if value is not None:
            _require(value.node._owner is graph, f"input {index} belongs to another graph")
            _require(value.node._order_index < node._order_index, f"input {index} is computed after it")
            _require((node, index) in value._uses, f"input {index} does not list it as a user")
    for value in node.outputs:
        _require(value in graph._name_table().find(value._name), f"output {value.index} cannot be found by its name")
        for user, index in value._uses:
            _require(user._owner is graph and user._operands[index] is value, f"{user} is wrongly listed as a user")
    _require(all(subgraph._parent_node is node for subgraph in node.subgraphs), "a subgraph belongs to another node")
    captured = [value for subgraph in node.subgraphs for value in subgraph.captures]
    _require(captured == node._operands[node._arity :], "its subgraphs capture other values than it takes")
    if node is not graph._sink:
        node._op.check_arity(node.inputs, len(node.outputs))
        node._op.validate()


def _check_types(graph: Graph, incremental: Inference, from_scratch: Inference | None) -> None:
    """Check that each op accepts the element type of its first input, and that no edit has left a stale type."""
    for node in graph.nodes:
        first = node.input(0)
        if first is not None and first.dtype is not ElementType.DYNAMIC and first.dtype not in node._op.element_types:
            raise node.attach_location(InputTypeError(f"it cannot take {first.dtype}"))
        for value in node.outputs:
            actual = incremental.type(value)
            expected = None if from_scratch is None else from_scratch.type(value)
            if str(actual) != str(expected):
                problem = f"{value.name!r} has the stale type {actual}, in place of {expected}"
                raise node.attach_location(GraphError(problem))


def stray_parameter_error(parameter: Value) -> GraphError:
    """Return the error for a parameter that a graph depends on but does not list as an input."""
    return GraphError(f"the graph needs {parameter.name!r}, which is not among its inputs or captures")


def check_unique_names(role: str, values: Iterable[Value]) -> None:
    """Raise if two different values share a name. `role` is "inputs" or "outputs", for the message."""
    by_name: dict[str, Value] = {}
    for value in values:
        if value._name and by_name.setdefault(value._name, value) is not value:
            raise GraphError(f"two {role} are named {value._name!r}")


def unify_symbols(types: dict[Value, ValueType]) -> dict[Value, ValueType]:
    """Return the types of a graph's inputs with one symbol per name, which has the bounds of all its declarations.

    For example, if one input declares `N` as at least 1 and another as at most 8, both get an `N` from 1 to 8.

    Raises:
        GraphError: If the declarations of a symbol contradict each other.
    """
    dims = (dim for value_type in types.values() for dim in dims_in(value_type))
    try:
        unified = merge_symbols_by_name(symbol for dim in dims for symbol in dim.variables)
    except ShapeError as error:
        raise GraphError(str(error)) from None
    if not unified:
        return types
    return {
        value: map_dims(value_type, lambda dim: replace_symbols(dim, unified)) for value, value_type in types.items()
    }
