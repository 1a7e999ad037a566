"""Calling a graph on values, which copies its nodes onto them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from opgraph.dims import Dim, equal, interval, prove
from opgraph.dims.atoms import Origin, Symbol
from opgraph.errors import ArityError, CallError, InputTypeError, ShapeError, unknown_name_error
from opgraph.graph.clone import copy_nodes
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.node import Node, ancestors, as_value, constant
from opgraph.graph.store import Store, parameter_op
from opgraph.graph.traversal import nodes_between
from opgraph.graph.value import Value
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, map_dims


def call(graph: Store, values: Sequence[object], named: Mapping[str, object], prefix: str) -> list[Value]:
    arguments = _arguments(graph, values, named)
    sizes: dict[str, Dim] = {}
    for inner, outer in arguments.items():
        _check(inner.name, parameter_op(inner).type, outer.local_type, sizes)
    arguments.update(zip(graph.placeholders, graph.captures, strict=True))
    needed = set(ancestors(value.node for value in graph.outputs))
    results = copy_nodes([node for node in graph.nodes if node in needed], arguments, graph.outputs)
    copies = nodes_between(set(arguments.values()), results)
    for node in copies:
        _rename(node, prefix)
        _rewrite_hints(node, sizes)
    for node in copies:
        node._inferred()
    return results


def _arguments(graph: Store, values: Sequence[object], named: Mapping[str, object]) -> dict[Value, Value]:
    if len(values) > len(graph.inputs):
        raise ArityError(f"expected {len(graph.inputs)} inputs, found {len(values)}")
    given, by_name = dict(zip(graph.inputs, values)), {value.name: value for value in graph.inputs}
    for name, value in named.items():
        if name not in by_name:
            raise CallError(str(unknown_name_error("input", name, by_name)))
        if by_name[name] in given:
            raise CallError(f"input {name!r} is given twice")
        given[by_name[name]] = value
    return {inner: _argument(inner, given.get(inner)) for inner in graph.inputs}


def _argument(inner: Value, given: object) -> Value:
    op = parameter_op(inner)
    if given is None:
        if op.default is None:
            raise ArityError(f"input {inner.name!r} is missing; expected {op.type}")
        return constant(op.default)
    dtype, numbers = inner_tensor_type(op.type).dtype, PythonNumbers.of(given)
    is_held = numbers is not None and dtype is not ElementType.DYNAMIC and numbers.fit(dtype)
    return as_value(given, dtype if is_held else None)


def _check(name: str, declared: ValueType, found: ValueType, sizes: dict[str, Dim]) -> None:
    """Raise if an argument provably is not what the input declares. `sizes` learns what each symbol stands for."""
    problem = f"input {name!r} must be {declared}, found {found}"
    if UNKNOWN_TYPE in (declared, found):
        return
    dtypes = {inner_tensor_type(declared).dtype, inner_tensor_type(found).dtype} - {ElementType.DYNAMIC}
    if type(declared) is not type(found) or len(dtypes) > 1:
        raise InputTypeError(problem)
    if not isinstance(declared, TensorType) or not isinstance(found, TensorType):
        return
    if declared.known_dims is None or found.known_dims is None:
        return
    if declared.rank != found.rank:
        raise ShapeError(problem)
    for want, have in zip(declared.dims, found.dims):
        if have.upper < want.lower or have.lower > want.upper:
            raise ShapeError(problem)
        atom = want.as_atom()
        if isinstance(atom, Symbol) and atom.origin is Origin.INPUT:
            earlier = sizes.setdefault(atom.name, have)
            if prove(equal(earlier, have)) is False:
                raise ShapeError(f"{problem}: {want} is {earlier} in another place")


def _rename(node: Node, prefix: str) -> None:
    """Two calls of one graph must not give two nodes, or two outputs, one name."""
    for each in node, *_nodes_inside(node):
        each.name = f"{prefix}/{each.name}" if prefix and each.name else ""
    for value in node.outputs:
        value._name = f"{prefix}/{value._name}" if prefix and value._name else ""


def _rewrite_hints(node: Node, sizes: Mapping[str, Dim]) -> None:
    """What a file declares speaks of the called graph's symbols, whose names may mean something else here."""

    def outside(dim: Dim) -> Dim:
        return dim.substitute(sizes) if dim.is_known and dim.symbols <= sizes.keys() else interval()

    for each in node, *_nodes_inside(node):
        for value in each.outputs:
            if value._hint is not None:
                value._hint = map_dims(value._hint, outside) if each._op.reads_hints else None


def _nodes_inside(node: Node) -> list[Node]:
    return [inner for graph in node.subgraphs for each in graph.walk() for inner in each._members]
