"""The three ways to copy a graph's nodes.

- `flatten` and `unflatten` copy a whole graph, for `Graph.clone` and for pickling. They go through a flat list of
  records, so that no depth of graph meets Python's recursion limit.
- `copy_nodes` copies some of a graph's nodes, as `Graph.extract` and inlining do.
- `call_graph` copies a graph onto other values, for `Graph.__call__`.

The last two return *detached* nodes, which belong to no graph until one is built on them.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from opgraph.dims import Dim, divisible, equal, interval, prove
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.condition_parser import substitute_by_name
from opgraph.errors import ArityError, InputTypeError, ShapeError
from opgraph.graph.adoption import assemble_graph, copy_node
from opgraph.graph.editing.primitives import with_nested_nodes
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.metadata import Metadata
from opgraph.graph.node import Node, as_value, constant, parameter_op, raw_node
from opgraph.graph.op import Op
from opgraph.graph.signatures import bind_arguments
from opgraph.graph.traversal import ancestors, nodes_between
from opgraph.graph.value import Value, annotations_or_none
from opgraph.types import ElementType, TensorType, ValueType
from opgraph.types.value_types import UNKNOWN_TYPE, inner_tensor_type, map_dims

if TYPE_CHECKING:
    from opgraph.graph.graph import Graph


# Copying a whole graph.


class _FlatNode(NamedTuple):
    """A node whose operands are given by number."""

    node_class: type[Node]
    op: Op
    name: str
    source: object
    metadata: Metadata | None
    arity: int
    """How many of the operands are inputs. The rest are captured by subgraphs."""
    operands: list[int | None]
    outputs: list[tuple[str, ValueType | None, object, tuple[str, ...]]]
    """The name, hint, source and aliases of each output."""


class FlatGraph(NamedTuple):
    """A graph whose values are numbered in the order in which its nodes produce them."""

    nodes: list[_FlatNode]
    """The parameters of the inputs and placeholders, followed by the other nodes in topological order."""
    inputs: list[int]
    placeholders: list[int]
    outputs: list[int]


@gc_paused()
def flatten(graph: Graph) -> FlatGraph:
    """Describe a graph's nodes by flat records. Subgraphs stay inside their ops, and are copied by `unflatten`."""
    numbers: dict[Value, int] = {}
    records = []
    leaf_nodes = [value.node for value in graph.leaves]
    for node in dict.fromkeys((*leaf_nodes, *graph.nodes)):  # One parameter may be listed as two inputs.
        operands = [None if value is None else numbers[value] for value in node._operands]
        for value in node.outputs:
            numbers[value] = len(numbers)
        outputs = [(value._name, value._hint, value.source, value.aliases) for value in node.outputs]
        records.append(
            _FlatNode(type(node), node._op, node.name, node.source, node._metadata, node._arity, operands, outputs)
        )
    return FlatGraph(
        nodes=records,
        inputs=[numbers[value] for value in graph.inputs],
        placeholders=[numbers[value] for value in graph.placeholders],
        outputs=[numbers[value] for value in graph.outputs],
    )


@gc_paused()
def unflatten(graph: Graph, flat: FlatGraph) -> None:
    """Fill an empty graph with new nodes made from flat records."""
    values: list[Value] = []
    nodes = []
    for node_class, op, name, source, metadata, arity, operand_numbers, outputs in flat.nodes:
        operands = [None if number is None else values[number] for number in operand_numbers]
        node = raw_node(op, operands[:arity], len(outputs), name, node_class)
        if op.subgraphs:
            node._assign(node._op, operands[:arity], operands[arity:])
        node.source = source
        if metadata is not None:
            node._metadata = Metadata(metadata)
        for value, fields in zip(node.outputs, outputs):
            value._name, value._hint, value.source, value.aliases = fields
        nodes.append(node)
        values += node.outputs
    inputs = [values[number] for number in flat.inputs]
    results = [values[number] for number in flat.outputs]
    captures = dict.fromkeys(values[number] for number in flat.placeholders)  # The caller supplies the outer values.
    assemble_graph(graph, inputs, results, nodes, captures)


# Copying a part of a graph.


def copy_nodes(
    nodes: Sequence[Node],
    replacements: Mapping[Value, Value],
    outputs: Sequence[Value],
    stand_ins: Mapping[Value, Value] | None = None,
) -> list[Value]:
    """Make detached copies of some nodes.

    Args:
        nodes: The nodes to copy, producers first.
        replacements: What the copies use in place of some values. It must cover each operand that `nodes` do not make.
        outputs: The values of interest among the originals.
        stand_ins: For operands that merely stand for another of the original values, that value.

    Returns:
        The counterparts of `outputs`.
    """
    copies = dict(replacements)
    for node in nodes:
        originals = node._operands
        if stand_ins:
            originals = [None if value is None else stand_ins.get(value, value) for value in originals]
        operands = [None if value is None else copies[value] for value in originals]
        for old, new in zip(node.outputs, copy_node(node, operands).outputs):
            new.source, new.aliases = annotations_or_none(old), ()
            if old in copies:  # This output is replaced, and the replacement may have its name.
                new._name = ""
            else:
                copies[old] = new
    return [copies[value] for value in outputs]


# Calling a graph.


def call_graph(graph: Graph, positional: Sequence[object], named: Mapping[str, object], prefix: str) -> list[Value]:
    """Copy the nodes that a graph's outputs need onto some arguments, and return the copies of the outputs."""
    arguments = _bind_arguments(graph, positional, named)
    sizes: dict[str, Dim] = {}
    for graph_input, argument in arguments.items():
        _check_argument(graph_input.name, parameter_op(graph_input).type, argument.local_type, sizes)
    for assumed in graph.assumed:
        if assumed.symbols <= sizes.keys() and prove(substitute_by_name(assumed, sizes)) is False:
            found = ", ".join(f"{name}={sizes[name]}" for name in sorted(assumed.symbols))
            raise ShapeError(f"it assumes {assumed}, found {found}")
    arguments.update(zip(graph.placeholders, graph.captures, strict=True))

    needed = set(ancestors(value.node for value in graph.outputs))
    results = copy_nodes([node for node in graph.nodes if node in needed], arguments, graph.outputs)
    copies = nodes_between(set(arguments.values()), results)
    for node in copies:
        nested = with_nested_nodes(node)
        _prefix_names(nested, node.outputs, prefix)
        _translate_hints(nested, sizes)
    for node in copies:
        node._inferred()  # As when an op is called, a mistake raises at once.
    return results


def _bind_arguments(graph: Graph, positional: Sequence[object], named: Mapping[str, object]) -> dict[Value, Value]:
    """Return the value that a call passes for each input of a graph."""
    if len(positional) > len(graph.inputs):
        raise ArityError(f"expected {len(graph.inputs)} inputs, found {len(positional)}")
    positions: dict[str, int] = {}
    for index, graph_input in enumerate(graph.inputs):
        positions.setdefault(graph_input.name, index)  # One parameter may be listed as two inputs.
    arguments = {graph.inputs[index]: item for index, item in bind_arguments(positional, named, positions).items()}
    return {graph_input: _convert_argument(graph_input, arguments.get(graph_input)) for graph_input in graph.inputs}


def _convert_argument(graph_input: Value, argument: object) -> Value:
    """Convert an argument to a value. None means the default, and numbers take the input's element type if they fit."""
    op = parameter_op(graph_input)
    if argument is None:
        if op.default is None:
            raise ArityError(f"input {graph_input.name!r} is missing; expected {op.type}")
        return constant(op.default)
    dtype = inner_tensor_type(op.type).dtype
    numbers = PythonNumbers.of(argument)
    fits_dtype = numbers is not None and dtype is not ElementType.DYNAMIC and numbers.fit(dtype)
    return as_value(argument, dtype if fits_dtype else None)


def _check_argument(name: str, declared: ValueType, actual: ValueType, sizes: dict[str, Dim]) -> None:
    """Raise if an argument provably lacks the type that its input declares.

    `sizes` collects the caller's dim for each symbol of the called graph, so that two inputs cannot disagree on one.
    """
    problem = f"input {name!r} must be {declared}, found {actual}"
    if UNKNOWN_TYPE in (declared, actual):
        return
    known_dtypes = {inner_tensor_type(declared).dtype, inner_tensor_type(actual).dtype} - {ElementType.DYNAMIC}
    if type(declared) is not type(actual) or len(known_dtypes) > 1:
        raise InputTypeError(problem)
    if not isinstance(declared, TensorType) or not isinstance(actual, TensorType):
        return
    if declared.known_dims is None or actual.known_dims is None:
        return
    if declared.rank != actual.rank:
        raise ShapeError(problem)
    for declared_dim, actual_dim in zip(declared.dims, actual.dims):
        if actual_dim.upper < declared_dim.lower or actual_dim.lower > declared_dim.upper:
            raise ShapeError(problem)
        if declared_dim.has_parity:
            # Each dim is judged apart, since one name may mean different sizes in the two graphs.
            is_declared_even, is_even = (prove(divisible(size, 2)) for size in (declared_dim, actual_dim))
            if {is_declared_even, is_even} == {True, False}:
                raise ShapeError(f"{problem}: {declared_dim} is {'even' if is_declared_even else 'odd'}")
        atom = declared_dim.as_atom()
        if isinstance(atom, Symbol) and atom.origin is Origin.INPUT:
            earlier = sizes.setdefault(atom.name, actual_dim)
            if prove(equal(earlier, actual_dim)) is False:
                raise ShapeError(f"{problem}: {declared_dim} is {earlier} in another place")


def _prefix_names(nodes: Iterable[Node], values: Iterable[Value], prefix: str) -> None:
    """Prefix the names of copies, or clear them if there is no prefix, so that two calls do not share names."""
    for node in nodes:
        node.name = f"{prefix}/{node.name}" if prefix and node.name else ""
    for value in values:
        value._name = f"{prefix}/{value._name}" if prefix and value._name else ""


def _translate_hints(nodes: Iterable[Node], sizes: Mapping[str, Dim]) -> None:
    """Express the hints of copied nodes in the caller's dims, and drop those that their ops do not read.

    A hint, the type that a file declares, uses the called graph's symbols, whose names may mean something else here.
    """

    def translate(dim: Dim) -> Dim:
        return dim.substitute(sizes) if dim.is_known and dim.symbols <= sizes.keys() else interval()

    for node in nodes:
        for value in node.outputs:
            if value._hint is not None:
                value._hint = map_dims(value._hint, translate) if node._op.reads_hints else None
