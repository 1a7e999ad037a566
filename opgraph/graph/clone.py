"""The three ways to copy a graph's nodes.

- `flatten` and `unflatten` copy a whole graph, for `Graph.clone` and for pickling. They go through a flat list of
  records, so that no depth of graph meets Python's recursion limit.
- `copy_nodes` copies some of a graph's nodes, as `Graph.extract` and inlining do.
- `call_graph` copies a graph onto other values, for `Graph.__call__`. So does `inline_graph`, without the names.

The last two return *detached* nodes, which belong to no graph until one is built on them.
"""

from __future__ import annotations

from collections.abc import Container, Iterable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, NamedTuple

from opgraph.dims import Condition, Dim, divisible, equal, interval, prove
from opgraph.dims.atoms import Origin, Symbol
from opgraph.dims.facts import NO_FACTS, Facts
from opgraph.errors import ArityError, InputTypeError, OpgraphError, ShapeError
from opgraph.graph.adoption import assemble_graph, copy_node
from opgraph.graph.assumed import conditions_of_call, named_symbols, paired_dims, parity_conditions
from opgraph.graph.editing.primitives import with_nested_nodes
from opgraph.graph.garbage_collection import gc_paused
from opgraph.graph.inheritance import CallRecord, ModelFields, OriginalName
from opgraph.graph.input_dtypes import PythonNumbers
from opgraph.graph.leaves import Identity, Parameter
from opgraph.graph.metadata import Metadata
from opgraph.graph.names import name_of
from opgraph.graph.node import Node, as_value, constant, parameter_op, raw_node
from opgraph.graph.op import Op
from opgraph.graph.signatures import bind_arguments
from opgraph.graph.traversal import ancestors
from opgraph.graph.value import Annotations, Value, annotations_or_none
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
    """Copy the nodes that a graph's outputs need onto some arguments, and return the copies of the outputs.

    Each copy gets a `CallRecord`, from which the graph that adopts it takes its names and the called model's fields.
    """
    given = _bind_arguments(graph, positional, named)
    copies = _copy_onto(graph, given)
    record = CallRecord(ModelFields.of(graph), assumed=_assumed_of_arguments(graph, copies))
    for graph_input in graph.inputs:
        argument = copies[graph_input]
        if graph_input not in given:  # The argument is a new constant that holds the default.
            _record_call(graph_input.node, argument.node, record, prefix)
        elif graph_input.is_output and (prefix or argument.name != graph_input.name):
            # The argument has a name of its own, so another value must carry that of the output.
            (copies[graph_input],) = Node(Identity(), [argument]).outputs
            _record_call(graph_input.node, copies[graph_input].node, record, prefix)
    for node in graph.nodes:
        if node.outputs and node.outputs[0] in copies:
            _record_call(node, copies[node.outputs[0]].node, record, prefix)
    return [copies[value] for value in graph.outputs]


def inline_graph(graph: Graph, *arguments: object) -> list[Value]:
    """Do as calling a graph does, for code that expands a node into its body: the copies inherit no names or fields."""
    try:
        copies = _copy_onto(graph, _bind_arguments(graph, arguments, {}))
    except OpgraphError as error:
        raise error.add_location(f"the graph {graph.name!r}") from None
    for original, copy in copies.items():
        if type(original.node._op) is not Parameter:
            copy._name = ""
            if not copy.node._op.reads_hints:
                copy._hint = None
            for node in with_nested_nodes(copy.node):
                node.name = ""
    return [copies[value] for value in graph.outputs]


def _assumed_of_arguments(graph: Graph, copies: Mapping[Value, Value]) -> tuple[Condition, ...]:
    """Return what a called graph assumes, in terms of the caller's sizes. `copies` has each input's argument."""
    declared = graph._input_types()
    conditions = [*graph.assumed, *parity_conditions(named_symbols(declared.values()).values())]
    if not conditions:
        return ()
    axes = [pair for value in declared for pair in paired_dims(declared[value], copies[value].local_type)]
    return conditions_of_call(conditions, axes, reduce(Facts.merge, (copies[x].facts for x in declared), NO_FACTS))


def _copy_onto(graph: Graph, given: Mapping[Value, object]) -> dict[Value, Value]:
    """Check the arguments of a call, copy the nodes that the outputs need, and return what stands for each value."""
    arguments = {graph_input: _convert_argument(graph_input, given.get(graph_input)) for graph_input in graph.inputs}
    sizes: dict[str, Dim] = {}
    for graph_input, argument in arguments.items():
        _check_argument(graph_input.name, parameter_op(graph_input).type, argument.local_type, sizes)
    arguments.update(zip(graph.placeholders, graph.captures, strict=True))

    needed = set(ancestors(value.node for value in graph.outputs))
    nodes = [node for node in graph.nodes if node in needed]
    originals = [value for node in nodes for value in node.outputs]
    copies = dict(zip(originals, copy_nodes(nodes, arguments, originals)))
    outputs = {copies.get(value) for value in graph.outputs}
    new_nodes = [copies[node.outputs[0]].node for node in nodes]
    for node in new_nodes:
        _translate_hints(with_nested_nodes(node), sizes, outputs)
    for node in new_nodes:
        node._inferred()  # As when an op is called, a mistake raises at once.
    return arguments | copies


def _bind_arguments(graph: Graph, positional: Sequence[object], named: Mapping[str, object]) -> dict[Value, object]:
    """Return what a call passes for each input of a graph that it does not omit."""
    if len(positional) > len(graph.inputs):
        raise ArityError(f"expected {len(graph.inputs)} inputs, found {len(positional)}")
    positions: dict[str, int] = {}
    for index, graph_input in enumerate(graph.inputs):
        positions.setdefault(graph_input.name, index)  # One parameter may be listed as two inputs.
    items = bind_arguments(positional, named, positions).items()
    return {graph.inputs[index]: item for index, item in items if item is not None}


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


def _record_call(original: Node, copy: Node, record: CallRecord, prefix: str) -> None:
    """Give a copy its `CallRecord`. Without a prefix, its outputs get their names only when a graph adopts it."""
    input_annotations = []
    for index, operand in enumerate(original._operands):
        if operand is not None and type(operand.node._op) is Parameter and isinstance(operand.source, Annotations):
            input_annotations.append((index, operand.source))
    names = tuple(OriginalName(value._name, value.aliases, value.source) for value in original.outputs)
    copy._call = record._replace(names=() if prefix else names, input_annotations=tuple(input_annotations))
    for old, new in zip(original.outputs, copy.outputs):
        new._name, new.source = f"{prefix}/{old._name}" if prefix else "", annotations_or_none(old)
    if prefix:
        for node in with_nested_nodes(copy):
            node.name = f"{prefix}/{name_of(node)}" if node.name else ""


def _translate_hints(nodes: Iterable[Node], sizes: Mapping[str, Dim], outputs: Container[Value | None]) -> None:
    """Express the hints of copied nodes in the caller's dims, and drop those that nothing reads.

    A hint, the type that a file declares, uses the called graph's symbols, whose names may mean something else here.
    The `outputs` keep theirs, since a file must declare the rank of an output even if inference does not know it.
    """

    def translate(dim: Dim) -> Dim:
        return dim.substitute(sizes) if dim.is_known and dim.symbols <= sizes.keys() else interval()

    for node in nodes:
        for value in node.outputs:
            if value._hint is not None:
                is_read = node._op.reads_hints or value in outputs
                value._hint = map_dims(value._hint, translate) if is_read else None
