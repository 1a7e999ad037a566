"""Edits to a graph's interface: which inputs and outputs it has, their names, and the inputs' declared types.

Most functions here implement the `Graph` method of the same name, which documents the arguments and errors.

Any change to the inputs has all types inferred from scratch. A change to their declared types also affects the *hints*,
the types that the model's file declares for other values, since those were written for the old inputs.

A *placeholder* is a parameter that stands, inside a subgraph, for a value of an enclosing graph. A graph's *leaves* are
its inputs and its placeholders. A graph may use a copy of a value that it is given; `counterpart` finds that copy.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from typing import TYPE_CHECKING

import numpy as np
import sympy

from opgraph.dims import Condition, Dim, dim, equal, symbol
from opgraph.dims.atoms import INF, Symbol
from opgraph.dims.conditions import all_of
from opgraph.dims.expr import from_atom
from opgraph.dims.keys import NamedSizes
from opgraph.dims.parser import DimLike
from opgraph.errors import EvaluationError, GraphError, UsageError, unknown_name_error
from opgraph.graph.adoption import adoptable_parameter, counterpart
from opgraph.graph.argument_checks import check_by_input
from opgraph.graph.assumed import (
    add_assumed,
    are_contradictory,
    conditions_for_new_types,
    conditions_on,
    named_symbols,
    paired_dims,
    parity_conditions,
    restate,
    set_assumed,
)
from opgraph.graph.editing import primitives
from opgraph.graph.editing.mutation import UndoLog, plan_adoption, roll_back
from opgraph.graph.execution.input_checks import InputChecker
from opgraph.graph.leaves import Parameter, constant_op
from opgraph.graph.node import parameter_op
from opgraph.graph.traversal import LEAF_INDEX, SINK_INDEX, ancestors
from opgraph.graph.value import Value, annotations_or_none
from opgraph.graph.verifier import check_unique_names, stray_parameter_error, unify_symbols
from opgraph.types import ElementType, PartialShape, Tensor, TensorType, ValueType
from opgraph.types.rounding import prepare_rounding
from opgraph.types.shape import ShapeLike
from opgraph.types.value_types import dims_in, map_dims

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


# Adding, removing and renaming inputs and outputs.


def add_input(graph: Graph, value: Value) -> Value:
    """Append a parameter to the inputs, and return the graph's own value for it."""
    if not isinstance(value, Value) or type(value.node._op) is not Parameter:
        raise GraphError(f"a graph input must be a parameter, found {value!r}; to cut a graph, use `extract`")
    own_value = counterpart(graph, value)  # An earlier edit that used the parameter may have brought it in already.
    if own_value in graph.leaves:
        raise GraphError(f"{value.name!r} is an input already")
    if any(other is not own_value for other in graph._name_table().find(value.name)):
        raise GraphError(f"the graph has a tensor named {value.name!r} already")
    # This raises if the new input gives a symbol bounds that contradict those of another input.
    unify_symbols({leaf: parameter_op(leaf).type for leaf in (*graph.leaves, value)})
    if own_value is None:
        own_value = adoptable_parameter(value)
        primitives.adopt_nodes(graph, [own_value.node])
        primitives.generate_names(graph, [own_value.node])
    own_value.node._order_index = LEAF_INDEX
    _set_inputs(graph, [*graph.inputs, own_value], graph.assumed)
    return own_value


def remove_input(graph: Graph, value: Value) -> None:
    """Remove an input that no output needs, or turn a used one into its default."""
    if value not in graph.inputs:
        raise UsageError(f"{value.name!r} is no input of the graph {graph.name!r}")
    default = parameter_op(value).default
    assumed = _assumed_without(graph, {value: default if value.is_used else None})
    if value.is_used and default is None:
        _remove_dead_users(graph, value)
    if value.is_used and default is not None:
        _turn_into_constant(value, default)
    else:
        primitives.remove_node(graph, value.node)
    _set_inputs(graph, [other for other in graph.inputs if other is not value], assumed)


def _assumed_without(graph: Graph, removed: Mapping[Value, Tensor | None]) -> Sequence[Condition]:
    """Return what a graph has to assume once some inputs are gone. `removed` has the constant that each becomes."""
    if not graph.assumed or graph._parent_node is not None:
        return graph.assumed
    types = graph._input_types()
    fixed: list[Condition] = []
    for value, tensor in removed.items():
        if tensor is not None:
            fixed += (equal(old, new) for old, new in paired_dims(types[value], tensor.type) if old.is_known)
    if are_contradictory([*graph.assumed, *fixed], graph._symbols()):
        raise UsageError(f"the model assumes {all_of(graph.assumed)}, which rules out {all_of(fixed)}")
    return conditions_on(graph, named_symbols(types[value] for value in types if value not in removed), fixed)


def _remove_dead_users(graph: Graph, graph_input: Value) -> None:
    """Remove all the nodes that depend on an input, or raise if an output or a side effect needs one of them."""
    with_effects = [node for node in graph.nodes if node._op.has_effects]
    if graph_input.node in ancestors([graph._sink, *with_effects]):
        user = graph_input.users[0] if graph_input.users else "an output"
        raise GraphError(f"the input {graph_input.name!r} is needed by {user}; `replace` it first")
    dependents = {graph_input.node}
    for node in graph.nodes:
        if any(value is not None and value.node in dependents for value in node._operands):
            dependents.add(node)
    primitives.remove_unused(graph, (node for node in graph.nodes if node in dependents))


def _turn_into_constant(graph_input: Value, tensor: Tensor) -> None:
    """Make an input's node a constant in place, so that its users stay. The caller removes it from the inputs."""
    node = graph_input.node
    node._op = constant_op(tensor)
    node._order_index = LEAF_INDEX + 1  # It is no leaf any more, but must still precede all its users.
    graph_input.source = annotations_or_none(graph_input)  # Only the file's annotations of it still hold.


def _set_inputs(graph: Graph, inputs: Sequence[Value], assumed: Sequence[Condition]) -> None:
    graph._inputs = tuple(inputs)
    set_assumed(graph, assumed)
    graph._inference_cache.invalidate_all()
    primitives.publish(graph)


def add_output(graph: Graph, value: Value) -> Value:
    """Append a value to the outputs, bringing in the nodes that it needs, and return the graph's own value for it."""
    owner = value.node._owner
    if owner is not None and owner is not graph and graph in owner._self_and_enclosing():
        raise GraphError(f"{value.name!r} lies in a subgraph, so it cannot be an output of the graph outside")
    undo_log: UndoLog = []
    try:
        plan = plan_adoption(graph, [value], undo_log, SINK_INDEX)
        for node in plan.nodes:
            if type(node._op) is Parameter:
                raise stray_parameter_error(node.outputs[0])
        if counterpart(graph, value) is None:
            check_unique_names("outputs", [*graph.outputs, value])
    except BaseException:
        roll_back(graph, undo_log)
        raise
    (own_value,) = plan.apply(graph)
    assert own_value is not None
    # The added nodes go after the anchors, which are the existing values that they read.
    last_anchor_index = max((anchor.node._order_index for anchor in plan.anchors), default=LEAF_INDEX)
    primitives.insert_in_order(graph, plan.added, last_anchor_index, [])
    primitives.generate_names(graph, plan.added)
    add_assumed(graph, plan.assumed)
    if own_value not in graph.outputs:
        _set_outputs(graph, [*graph.outputs, own_value])
    return own_value


def remove_output(graph: Graph, value: Value) -> None:
    """Remove an output, and the nodes that only it needs."""
    if value not in graph.outputs:
        raise UsageError(f"{value.name!r} is no output of the graph {graph.name!r}")
    _set_outputs(graph, [other for other in graph.outputs if other is not value])
    primitives.remove_unused(graph, [value.node])
    primitives.publish(graph)


def _set_outputs(graph: Graph, outputs: Sequence[Value]) -> None:
    """Set a graph's outputs, which are stored as the operands of its hidden last node, the sink."""
    graph._sink._assign(graph._sink._op, outputs)
    graph._touched.append(graph._sink)
    primitives.publish(graph)


def rename(graph: Graph, value: Value, name: str) -> None:
    """Give a value a name that no other value in the graph or its subgraphs has."""
    if not isinstance(name, str) or not name:
        raise UsageError(f"a name must be some text, found {name!r}")
    for nested in graph.walk():
        for other in nested._name_table().find(name):
            # A placeholder only repeats the name of the outer value that it stands for.
            if other is not value and other not in nested.placeholders:
                raise GraphError(f"the graph has a tensor named {name!r} already")
    value.name = name


# Changing the declared types of inputs.


def input_symbols(graph: Graph) -> dict[str, Symbol]:
    """Return the symbols in the inputs' shapes by name, each with the bounds of all its declarations."""
    return graph._symbols()


def is_redeclared(graph: Graph) -> bool:
    """Return whether an edit may have outdated the shapes and element types that the graph's file declares."""
    return any(enclosing._redeclared for enclosing in graph._self_and_enclosing())


def redeclare(
    graph: Graph,
    ops: Mapping[Value, Parameter],
    update_dim: Callable[[Dim], Dim] | None = None,
    assumed: Sequence[Condition] | None = None,
) -> None:
    """Give some inputs new `Parameter` ops, and bring the hints of all values up to date.

    Args:
        graph: The graph to edit.
        ops: The new op for each input that changes.
        update_dim: Maps a dim of a hint to what it is under the new declarations. By default it becomes unknown.
        assumed: What the graph assumes of the new symbols. By default, each condition stays with its axes.
    """
    # This raises, before anything has changed, if two inputs would give a symbol contradictory bounds.
    types = unify_symbols({value: ops.get(value, parameter_op(value)).type for value in graph.leaves})
    if assumed is None:
        assumed = conditions_for_new_types(graph, types) if graph._parent_node is None else graph.assumed
    if assumed and are_contradictory(assumed, named_symbols(types.values())):
        stated = all_of([*graph.assumed, *parity_conditions(graph._symbols().values())])
        raise UsageError(f"the model assumes {stated}, which rules out the new sizes")
    old_and_new_symbols = set(graph.symbols)
    for value, op in ops.items():
        value.node._op = op
    old_and_new_symbols.update(graph.symbols)
    set_assumed(graph, assumed)

    def forget_size(size: Dim) -> Dim:
        # A name that no input has is the author's name for a data-dependent size, and is all that still holds.
        return size if size.symbols and size.symbols.isdisjoint(old_and_new_symbols) else dim(None)

    for nested in graph.walk():
        for node in nested._members:
            for value in node.outputs:
                if value._hint is not None:
                    value._hint = map_dims(value._hint, update_dim or forget_size)
    for enclosing in graph._self_and_enclosing():
        enclosing._redeclared = True
    graph._inference_cache.invalidate_all()
    primitives.publish(graph)


def _keep_dim(size: Dim) -> Dim:
    """Serve as the `update_dim` of `redeclare` where the hints still hold."""
    return size


def _retyped_ops(types: Mapping[Value, ValueType]) -> dict[Value, Parameter]:
    """Return each input's op with a new type and the same default."""
    return {value: parameter_op(value).evolve(type=value_type) for value, value_type in types.items()}


def _declared_tensor_type(inputs: Mapping[str, Value], name: str, action: str) -> TensorType:
    """Return the declared type of a named input, which must be a tensor. `action` completes the error's message."""
    if name not in inputs:
        raise unknown_name_error("input", name, inputs)
    declared = parameter_op(inputs[name]).type
    if not isinstance(declared, TensorType):
        raise UsageError(f"input {name!r} is a {declared}, and only a tensor can be {action}")
    return declared


def reshape(graph: Graph, shapes: Mapping[str, ShapeLike]) -> None:
    """Declare new shapes for some inputs."""
    check_by_input(shapes, graph.inputs, "shapes", "shape", "graph.reshape(DICT)")
    inputs = {value.name: value for value in graph.inputs}
    types = {}
    changes_batch_size = False
    for name, shape in shapes.items():
        old_type = _declared_tensor_type(inputs, name, "reshaped")
        new_type = old_type.like(PartialShape(shape).known_dims)
        types[inputs[name]] = new_type
        old_dims, new_dims = old_type.known_dims, new_type.known_dims
        if old_dims and new_dims and old_dims[0].is_static and old_dims[0] != new_dims[0]:
            changes_batch_size = True
    redeclare(graph, _retyped_ops(types))
    if changes_batch_size:  # A later shape error can then suggest that the old batch size is baked into the model.
        graph._batch_size_changed = True


def assume(graph: Graph, sizes: Mapping[str, DimLike]) -> None:
    """Substitute numbers, formulas or bounded symbols for symbols, in the inputs' shapes and in all hints."""
    symbols = graph._symbols()
    replacements: dict[str, Dim] = {}
    for name, size in sizes.items():
        if name not in symbols:
            raise unknown_name_error("symbol", name, symbols)
        replacement = dim(size)
        if not replacement.is_known:  # Only bounds are given, such as "1..8", so the symbol keeps its name.
            lower, upper = replacement.bounds
            replacement = from_atom(symbols[name].with_bounds(lower or 0, INF if upper is None else upper))
        elif replacement.is_static and symbols[name].source is not None:
            symbols[name].with_bounds(int(replacement), int(replacement))  # This raises for an odd size of an even one.
        replacements[name] = replacement
    substitute_symbols(graph, replacements)


def substitute_symbols(graph: Graph, replacements: Mapping[str, Dim]) -> None:
    """Replace symbols by name in the inputs' shapes, in the hints and in the assumed conditions."""
    replacements = NamedSizes(replacements)

    def substitute(size: Dim) -> Dim:
        return size.substitute(replacements)

    types = {value: map_dims(parameter_op(value).type, substitute) for value in graph.inputs}
    for value, value_type in types.items():
        if any(size.upper < 0 for size in dims_in(value_type)):
            raise UsageError(f"input {value.name!r} would have a negative size: {value_type}")
    # What replaces an even or odd symbol must be so too, unless it declares that same name anew.
    replaced = (x for name, x in graph._symbols().items() if name in replacements)
    parities = parity_conditions(x for x in replaced if not _is_symbol_named(replacements[x.name], x.name))
    redeclare(graph, _retyped_ops(types), substitute, restate([*graph.assumed, *parities], replacements))


def _is_symbol_named(size: Dim, name: str) -> bool:
    atom = size.as_atom()
    return isinstance(atom, Symbol) and atom.name == name


def restore_bounds(graph: Graph, symbols: Mapping[str, Dim]) -> None:
    """Put bounded symbols into the inputs of a graph that has just been read. This does not count as an edit."""
    for value in graph.inputs:
        op = parameter_op(value)
        value.node._op = op.evolve(type=map_dims(op.type, lambda size: size.substitute(symbols)))
    graph._inference_cache.invalidate_all()


def without_dummy_indices(graph: Graph) -> tuple[Graph, dict[str, Dim]]:
    """Return a graph to write out, whose symbols have the same names in each process, and its new symbols by old name.

    sympy numbers its Dummies from a random start. If the inputs have any, the result is a copy in which each has its
    bare name instead, with a suffix if that is taken.
    """
    symbols = graph._symbols()
    dummies = [(x, x.source.name) for x in symbols.values() if isinstance(x.source, sympy.Dummy)]
    if not dummies:
        return graph, {}
    taken, renamed = set(symbols), {}
    for variable, stem in dummies:
        name = next(name for name in chain([stem], (f"{stem}_{index}" for index in count(1))) if name not in taken)
        taken.add(name)
        renamed[variable.name] = from_atom(Symbol(name, variable.lower, variable.upper))
    graph = graph.clone()
    substitute_symbols(graph, renamed)
    return graph, renamed


def name_anonymous_dims(graph: Graph) -> None:
    """Replace each anonymous dim of an input by a symbol named after the input and the axis, such as `image_2`."""
    taken = set(graph.symbols)
    types = {}
    for value in graph.inputs:
        declared = parameter_op(value).type
        if isinstance(declared, TensorType) and not all(size.is_known for size in dims_in(declared)):
            types[value] = declared.like(
                size if size.is_known else name_anonymous_dim(value.name, axis, size, taken)
                for axis, size in enumerate(declared.dims)
            )
    if types:
        redeclare(graph, _retyped_ops(types), _keep_dim)


def name_anonymous_dim(input_name: str, axis: int, anonymous: Dim, taken: set[str]) -> Dim:
    """Return a symbol with the bounds of an anonymous dim and a new name, and add that name to `taken`."""
    # Each character that cannot appear within an identifier becomes an underscore.
    stem = "".join(char if f"_{char}".isidentifier() else "_" for char in input_name)
    name = f"{stem}_{axis}"
    while name in taken or not name.isidentifier():
        name = f"_{name}"
    taken.add(name)
    lower, upper = anonymous.bounds
    return symbol(name, max(lower or 0, 0), upper)


# Turning inputs into constants.


def bind(graph: Graph, values: Mapping[str, object]) -> None:
    """Turn some inputs into constants, after checking the data against their declared types."""
    check_by_input(values, graph.inputs, "values", "array", "graph.bind(DICT)")
    inputs = {value.name: value for value in graph.inputs}
    checker = InputChecker()
    tensors = {}
    for name, data in values.items():
        declared = _declared_tensor_type(inputs, name, "given a value")
        try:
            tensors[inputs[name]] = Tensor(checker.check_input(name, declared, _convert_data(name, declared, data)))
            checker.check_formulas()
        except EvaluationError as error:
            raise UsageError(str(error)) from None
    if checker.sizes:  # The data fixes these symbols, which other inputs may share.
        assume(graph, checker.sizes)
    assumed = _assumed_without(graph, tensors)
    for value, tensor in tensors.items():
        _turn_into_constant(value, tensor)
    graph._inputs = tuple(value for value in graph.inputs if value not in tensors)
    redeclare(graph, {}, _keep_dim, assumed)


def _convert_data(name: str, declared: TensorType, data: object) -> object:
    """Prepare the data for an input: convert Python numbers to its element type, and expand a scalar to its shape."""
    dtype = declared.dtype
    converted = data
    if not hasattr(data, "dtype") and (dtype.is_integer or dtype is ElementType.BOOL):
        try:
            converted = np.asarray(data).astype(dtype.numpy)
            is_lossless = np.array_equal(converted, data)  # type: ignore[arg-type]
        except (ValueError, TypeError, OverflowError):
            is_lossless = False
        if not is_lossless:
            raise UsageError(f"input {name!r} has element type {dtype}, which cannot hold {data!r}")
    if isinstance(data, int | float | str | np.generic) and declared.static_shape:
        filled = np.full(declared.static_shape, converted)
        if dtype.is_float and isinstance(data, int | float):
            return prepare_rounding(filled, dtype).astype(dtype.numpy)
        return filled
    return converted


def freeze_defaults(graph: Graph) -> None:
    """Turn each input that has a default into a constant."""
    required = graph.required_inputs
    if required == graph.inputs:
        return
    assumed = _assumed_without(graph, {x: parameter_op(x).default for x in graph.inputs if x not in required})
    for value in dict.fromkeys(graph.inputs):  # One value may be listed twice.
        default = parameter_op(value).default
        if default is not None:
            _turn_into_constant(value, default)
    _set_inputs(graph, required, assumed)
