"""Changes to what a graph's inputs are declared to be."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from opgraph.dims import Dim, dim, symbol
from opgraph.dims.atoms import Symbol
from opgraph.dims.parser import DimLike
from opgraph.errors import EvaluationError, UsageError, unknown_name_error
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.leaves import Parameter, constant_op
from opgraph.graph.store import Store, parameter_op, with_one_symbol_per_name
from opgraph.graph.value import Value, annotations_or_none
from opgraph.types import ElementType, PartialShape, Tensor, TensorType, ValueType
from opgraph.types.shape import ShapeLike
from opgraph.types.value_types import dims_in, map_dims


def input_symbols(graph: Store) -> dict[str, Symbol]:
    """The symbols of the inputs by name, each with the bounds of all its declarations."""
    return graph._symbols()


def is_redeclared(graph: Store) -> bool:
    """Whether an edit may have made the shapes and element types that the graph's file declares out of date."""
    return any(each._redeclared for each in graph._scopes())


def redeclare(graph: Store, ops: Mapping[Value, Parameter], change: Callable[[Dim], Dim] | None = None) -> None:
    """Declare some inputs anew. `change` brings each size in a hint up to date; by default, it is forgotten."""
    with_one_symbol_per_name({value: ops.get(value, parameter_op(value)).type for value in graph.leaves})
    names = set(graph.symbols)
    for value, op in ops.items():
        value.node._op = op
    names.update(graph.symbols)

    def forget(size: Dim) -> Dim:
        """Only an author's name for a data-dependent size still holds."""
        return size if size.symbols and size.symbols.isdisjoint(names) else dim(None)

    for inner in graph.walk():
        for value in (value for node in inner._members for value in node.outputs):
            if value._hint is not None:
                value._hint = map_dims(value._hint, change or forget)
    for each in graph._scopes():
        each._redeclared = True
    graph._start_over()
    graph._publish()


def _retyped(types: Mapping[Value, ValueType]) -> dict[Value, Parameter]:
    return {value: parameter_op(value).evolve(type=kind) for value, kind in types.items()}


def _declared_tensor(inputs: Mapping[str, Value], name: str, purpose: str) -> TensorType:
    if name not in inputs:
        raise unknown_name_error("input", name, inputs)
    kind = parameter_op(inputs[name]).type
    if not isinstance(kind, TensorType):
        raise UsageError(f"input {name!r} is a {kind}, and only a tensor can be {purpose}")
    return kind


def reshape(graph: Store, shapes: Mapping[str, ShapeLike]) -> None:
    inputs = {value.name: value for value in graph.inputs}
    types = {}
    for name, shape in shapes.items():
        kind = _declared_tensor(inputs, name, "reshaped")
        types[inputs[name]] = kind.like(PartialShape(shape).known_dims)
    firsts = [([*dims_in(parameter_op(value).type)][:1], [*dims_in(kind)][:1]) for value, kind in types.items()]
    redeclare(graph, _retyped(types))
    graph._batch_size_changed |= any(old and new and old[0].is_static and old != new for old, new in firsts)


def assume(graph: Store, sizes: Mapping[str, DimLike]) -> None:
    symbols = graph._symbols()
    replacements: dict[str, Dim] = {}
    for name, size in sizes.items():
        if name not in symbols:
            raise unknown_name_error("symbol", name, symbols)
        new = dim(size)
        if not new.is_known:
            lower, upper = new.bounds
            new = symbol(name, lower or 0, upper)
        replacements[name] = new

    def change(size: Dim) -> Dim:
        return size.substitute(replacements)

    types = {value: map_dims(parameter_op(value).type, change) for value in graph.inputs}
    for value, kind in types.items():
        if any(d.upper < 0 for d in dims_in(kind)):
            raise UsageError(f"input {value.name!r} would have a negative size: {kind}")
    redeclare(graph, _retyped(types), change)


def name_anonymous_dims(graph: Store) -> None:
    """Call each anonymous dim of an input after that input and its axis, as in `image_2`."""
    taken = set(graph.symbols)
    types = {}
    for value in graph.inputs:
        kind = parameter_op(value).type
        if isinstance(kind, TensorType) and not all(d.is_known for d in dims_in(kind)):
            dims = (
                d if d.is_known else name_anonymous_dim(value.name, axis, d, taken) for axis, d in enumerate(kind.dims)
            )
            types[value] = kind.like(dims)
    if types:
        redeclare(graph, _retyped(types), lambda size: size)


def name_anonymous_dim(input_name: str, axis: int, anonymous: Dim, taken: set[str]) -> Dim:
    name = "".join(c if f"_{c}".isidentifier() else "_" for c in input_name) + f"_{axis}"
    while name in taken or not name.isidentifier():
        name = f"_{name}"
    taken.add(name)
    lower, upper = anonymous.bounds
    return symbol(name, max(lower or 0, 0), upper)


def bind(graph: Store, values: Mapping[str, object]) -> None:
    inputs = {value.name: value for value in graph.inputs}
    checker, tensors = InputChecker(), {}
    for name, data in values.items():
        kind = _declared_tensor(inputs, name, "given a value")
        try:
            tensors[inputs[name]] = Tensor(checker.check_input(name, kind, _as_declared(name, kind, data)))
            checker.check_formulas()
        except EvaluationError as error:
            raise UsageError(str(error)) from None
    if checker.sizes:  # other inputs may share them
        assume(graph, checker.sizes)
    for value, tensor in tensors.items():
        value.node._op, value.node._order_index, value.source = constant_op(tensor), 1, annotations_or_none(value)
    graph._inputs = tuple(value for value in graph.inputs if value not in tensors)
    redeclare(graph, {}, lambda size: size)


def _as_declared(name: str, kind: TensorType, data: object) -> object:
    """Python's numbers in the input's element type, unless that changes them."""
    if hasattr(data, "dtype") or not (kind.dtype.is_integer or kind.dtype is ElementType.BOOL):
        converted = data
    else:
        try:
            converted = np.asarray(data).astype(kind.dtype.numpy)
            is_same = np.array_equal(converted, data)  # type: ignore[arg-type]
        except (ValueError, TypeError, OverflowError):
            is_same = False
        if not is_same:
            raise UsageError(f"input {name!r} has element type {kind.dtype}, which cannot hold {data!r}")
    if isinstance(data, int | float | str | np.generic) and kind.static_shape:
        filled = np.full(kind.static_shape, converted)
        return filled.astype(kind.dtype.numpy) if kind.dtype.is_float and isinstance(data, int | float) else filled
    return converted


def freeze_defaults(graph: Store) -> None:
    required = graph.required_inputs
    if required == graph.inputs:
        return
    for value in dict.fromkeys(graph.inputs):
        if (default := parameter_op(value).default) is not None:
            value.node._op, value.node._order_index, value.source = constant_op(default), 1, annotations_or_none(value)
    graph._inputs = required
    graph._start_over()
    graph._publish()
