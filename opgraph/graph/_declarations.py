"""Changes to what a graph's inputs are declared to be."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from ..dims import Dim, Origin, Symbol, dim, symbol
from ..errors import UsageError, no_such
from ..types import PartialShape, TensorType, dims_in, map_dims, tensor_inside
from . import _inference
from ._leaves import Parameter, constant_op
from ._node import Edits, Value

if TYPE_CHECKING:
    from ._graph import Graph


def _parameter(value: Value) -> Parameter:
    assert isinstance(value.node._op, Parameter)
    return value.node._op


def _redeclare(graph: Graph, types: Mapping[Value, Any]) -> None:
    for value, kind in types.items():
        value.node._op = _parameter(value).evolve(type=kind)
    for inner in graph._walk():
        inner._redeclared = True
        _inference.forget([*(value.node for value in inner._leaves()), *inner.nodes])
    Edits.note()


def _change_hints(graph: Graph, change: Any) -> None:
    for inner in graph._walk():
        for node in inner.nodes:
            for value in node.outputs:
                if value._hint is not None:
                    value._hint = map_dims(value._hint, change)


def reshape(graph: Graph, shapes: Mapping[str, Any]) -> None:
    inputs = {value.name: value for value in graph.inputs}
    types = {}
    for name, shape in shapes.items():
        if name not in inputs:
            raise no_such("input", name, inputs)
        kind = _parameter(inputs[name]).type
        if not isinstance(kind, TensorType):
            raise UsageError(f"input {name!r} is a {kind}, and only a tensor can be reshaped")
        types[inputs[name]] = kind.like(PartialShape(shape).known_dims)
    # Sizes that the file declared were for the old inputs. Only an author's name for a data-dependent size holds.
    old = set(graph.symbols)
    _redeclare(graph, types)
    _change_hints(graph, lambda d: d if d.symbols and d.symbols.isdisjoint([*old, *graph.symbols]) else dim(None))


def assume(graph: Graph, sizes: Mapping[str, Any]) -> None:
    symbols = graph._symbols()
    replacements: dict[str, Dim] = {}
    for name, size in sizes.items():
        if name not in symbols:
            raise no_such("symbol", name, symbols)
        new = dim(size)
        if not new.is_known:
            lower, upper = new.bounds
            new = symbol(name, lower or 0, upper)
        replacements[name] = new

    def change(size: Dim) -> Dim:
        return size.substitute(replacements)

    types = {value: map_dims(_parameter(value).type, change) for value in graph.inputs}
    for value, kind in types.items():
        if any(d.upper < 0 for d in dims_in(kind)):
            raise UsageError(f"input {value.name!r} would have a negative size: {kind}")
    _redeclare(graph, types)
    _change_hints(graph, change)


def name_anonymous_dims(graph: Graph) -> None:
    """Call each anonymous dim of an input after that input and its axis, as in `image_2`."""
    taken = set(graph.symbols)
    types = {}
    for value in graph.inputs:
        kind = _parameter(value).type
        if isinstance(kind, TensorType) and not all(d.is_known for d in dims_in(kind)):
            dims = (d if d.is_known else named_dim(value.name, axis, d, taken) for axis, d in enumerate(kind.dims))
            types[value] = kind.like(dims)
    if types:
        _redeclare(graph, types)


def named_dim(input_name: str, axis: int, anonymous: Dim, taken: set[str]) -> Dim:
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in input_name) + f"_{axis}"
    while name in taken or not name.isidentifier():
        name = f"_{name}"
    taken.add(name)
    lower, upper = anonymous.bounds
    return symbol(name, max(lower or 0, 0), upper)


def freeze_defaults(graph: Graph) -> None:
    for value in graph.inputs:
        if (default := _parameter(value).default) is not None:
            value.node._op, value._source = constant_op(default), None
    graph._inputs = [value for value in graph._inputs if type(value.node._op) is Parameter]
    Edits.note()
    _inference.forget(graph.nodes)


def authors_names(graph: Graph) -> dict[str, str]:
    """For each data-dependent symbol that an output has under a name of its own, that name."""
    preferred: dict[str, str] = {}
    for value in graph.outputs:
        found, declared = (tensor_inside(t).known_dims or () if t else () for t in (value._type, value._hint))
        for ours, theirs in zip(found, declared) if len(found) == len(declared) else ():
            a, b = ours.as_atom(), theirs.as_atom()
            if (
                isinstance(a, Symbol)
                and isinstance(b, Symbol)
                and a.origin in (Origin.DATA, Origin.VALUE)
                and b.origin is Origin.INPUT
                and b.name not in (*graph.symbols, *preferred.values())
            ):
                preferred.setdefault(a.name, b.name)
    return preferred
