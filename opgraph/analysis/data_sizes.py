"""Lists the sizes of a model that depend on the data, says what each one is, and measures them in a run.

Inference makes a symbol for such a size, as for the number of results of a NonZero, or for an element of a tensor that
a later node uses as a size. The first place where the symbol stands tells where it comes from. Any place where it
stands by itself tells how to read it from the tensors of a run.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import attrs
import numpy as np

from opgraph import ops
from opgraph.analysis.sizes.requirements import data_dependent_symbols
from opgraph.dims import Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import as_dim
from opgraph.errors import UsageError, unknown_name_error
from opgraph.graph import Graph, Node, Value
from opgraph.graph.inference.model import reference_names
from opgraph.graph.inference.places import (
    CALLEE,
    Occurrence,
    PlaceKind,
    Scope,
    data_symbols_in,
    has_data_sizes,
    occurrences,
)
from opgraph.graph.leaves import Parameter
from opgraph.graph.traversal import ancestors
from opgraph.types import SequenceType
from opgraph.types.tensor import Datum
from opgraph.types.value_types import dims_in

GraphRunner = Callable[[Graph], Mapping[str, Datum]]
"""Runs a part of the model on those of the user's inputs that it has, and returns its outputs by name."""

# What a size is, by the op that makes it. `{}` stands for the name of the node's first input.
_COUNTS = {
    "Compress": "the number of items that are selected from {}",
    "NonMaxSuppression": "the number of boxes that are selected from {}",
    "NonZero": "the number of nonzero elements in {}",
    "Range": "the length of the range",
    "StringNormalizer": "the number of strings that are kept from {}",
    "TopK": "the number of elements that are taken from {}",
    "Unique": "the number of distinct items in {}",
}
_REDUCTIONS = {
    "ArgMax": "the index of the largest element of {}",
    "ArgMin": "the index of the smallest element of {}",
    "Cast": "the value of {}, as an integer",
    "ReduceMax": "the largest element of {}",
    "ReduceMin": "the smallest element of {}",
    "ReduceProd": "the product of the elements of {}",
    "ReduceSum": "the sum of the elements of {}",
}


@attrs.frozen
class DataSize:
    """A size that depends on the data.

    Attributes:
        name: The name of its symbol.
        node: The node that it comes from, which may be that of an input.
        meaning: What it counts or measures, in words.
        outputs: The names of the model's outputs that have it in their shapes.
        tensor_count: How many tensors have it in their shapes.
        follows_from_sizes: Whether the sizes of the inputs decide it after all, by steps that have no formula.
        varies: Whether it lies in the body of a loop, and so may be different in each trip.
    """

    name: str
    node: Node
    meaning: str
    outputs: tuple[str, ...]
    tensor_count: int
    follows_from_sizes: bool
    varies: bool
    _source: Occurrence
    _readable: tuple[Occurrence, ...]  # Where it stands by itself, outside any loop and any function.


class Measurement(NamedTuple):
    """What a run has shown.

    Attributes:
        sizes: The number for each size that could be read, by name.
        not_taken: The names of the sizes that lie in a branch which the run did not take.
        random_nodes: The nodes that were run and may give other results the next time.
    """

    sizes: dict[str, int]
    not_taken: set[str]
    random_nodes: list[Node]


def find_data_sizes(graph: Graph) -> list[DataSize]:
    """Return a model's data-dependent sizes: first those in its outputs, then those that the most tensors have.

    Raises:
        OpgraphError: If inference fails.

    Example:
        >>> x = og.parameter("x", "float32", ["N"])
        >>> (size,) = find_data_sizes(og.Graph([x], [ops.NonZero()(x)]))
        >>> size.name, size.meaning
        ('nonzero_0', "the number of nonzero elements in 'x'")
    """
    inference = graph.infer()
    if not has_data_sizes(inference):
        return []
    sources: dict[str, Occurrence] = {}
    readable = defaultdict[str, list[Occurrence]](list)
    holders: dict[tuple[str, Value], None] = {}
    for item in occurrences(inference):
        for symbol in data_symbols_in(item.formula):
            sources.setdefault(symbol.name, item)
            if item.is_size:
                holders[symbol.name, item.value] = None
        if item.symbol is not None and _is_readable(item):
            readable[item.symbol.name].append(item)

    outputs = defaultdict[str, list[str]](list)
    for value in graph.outputs:
        for name in {symbol.name for dim in dims_in(value.type) for symbol in data_symbols_in(dim)}:
            outputs[name].append(value.name)
    makers = {name: _outermost_node(source) for name, source in sources.items()}
    reading_values = _nodes_that_depend_on_values(graph, makers)
    sizes = []
    for name, count in Counter(name for name, _ in holders).items():
        source = sources[name]
        is_in_loop = any(node.subgraphs and not node.op.is_a(ops.If) for node in source.enclosing)
        size = DataSize(
            name=name,
            node=source.node,
            meaning=_describe(source),
            outputs=tuple(outputs[name]),
            tensor_count=count,
            follows_from_sizes=not is_in_loop and makers[name] not in reading_values,
            varies=is_in_loop and not readable[name],
            source=source,
            readable=tuple(readable[name]),
        )
        sizes.append(size)
    return sorted(sizes, key=lambda size: (not size.outputs, -size.tensor_count))


def _outermost_node(item: Occurrence) -> Node:
    """Return the node of the top-level graph that a place belongs to, or lies within."""
    return (*item.enclosing, item.node)[0]


def _nodes_that_depend_on_values(graph: Graph, makers: Mapping[str, Node]) -> set[Node]:
    """Return the nodes whose results may differ between two runs on inputs of the same shapes.

    `makers` has the node that each data-dependent symbol comes from.
    """
    found = {value.node for value in graph.inputs}

    def has_fixed_shape(value: Value) -> bool:
        dims = value.tensor_type.known_dims
        if dims is None or any(symbol.origin is Origin.UNKNOWN for dim in dims for symbol in dim.variables):
            return False
        return all(makers[symbol.name] not in found for dim in dims for symbol in data_symbols_in(dim))

    for node in graph.nodes:
        changing = [value for value in node.operands if value is not None and value.node in found]
        if node.op.is_a(ops.Shape) or node.op.is_a(ops.Size):
            changing = [value for value in changing if not has_fixed_shape(value)]
        if changing or not node.op.deterministic or node.subgraphs:
            found.add(node)
    return found


def _is_readable(item: Occurrence) -> bool:
    """Return whether a run can show what stands at a place. It can unless that lies in a loop or in a function."""
    if any(index == CALLEE for _, index in item.place.scope):
        return False
    if item.place.kind is PlaceKind.RUNS and not item.value.node.op.is_a(ops.Loop):
        return False
    return all(node.op.is_a(ops.If) for node in item.enclosing)


# What a size is, in words.


def _describe(source: Occurrence) -> str:
    """Return what a symbol stands for, given the first place where it occurs."""
    place, node = source.place, source.value.node
    tensor = repr(place.tensor)
    if place.kind is PlaceKind.RUNS:
        return "the number of trips of the loop"
    is_element = place.kind is not PlaceKind.DIM
    if node.op.is_a(Parameter) and place.scope and source.node.subgraphs:
        if is_element:
            is_counter = source.node.op.is_a(ops.Loop) and source.value is node.graph.inputs[0]
            return "the number of the current trip" if is_counter else f"a value in {tensor}, which the loop carries"
        return f"the size of axis {place.position} of {tensor}, which changes from trip to trip"
    if any(index == CALLEE for _, index in place.scope):  # The user does not see the tensors in there.
        count = _COUNTS.get(node.op.name) if not is_element else None
        return count.format("an inner tensor") if count else f"a size that an inner {node.op.name} gives"
    if source.symbol is None:
        return f"a number that the {'value' if is_element else 'shape'} of {tensor} depends on"

    first_input = repr(node.inputs[0].name) if node.inputs and node.inputs[0] is not None else ""
    if not is_element:
        if node.op.name in _COUNTS:
            return _COUNTS[node.op.name].format(first_input)
        is_length = isinstance(source.value.local_type, SequenceType) and place.position == 0
        what = f"the length of {tensor}" if is_length else f"the size of axis {place.position} of {tensor}"
        return f"{what}, which depends on the branch that is taken" if node.op.is_a(ops.If) else what
    if place.length > 1:
        return f"element {place.position} of {tensor}"
    if node.op.name in _REDUCTIONS:
        return _REDUCTIONS[node.op.name].format(first_input)
    return (_describe_gather(node) if node.op.is_a(ops.Gather) else None) or f"the value of {tensor}"


def _describe_gather(node: Node) -> str | None:
    """Return which element of a vector a Gather takes, or None if that is not known."""
    data, indices = node.inputs
    dims, elements = data.tensor_type.known_dims, indices.tensor_type.elements
    if dims is None or len(dims) != 1 or not elements or not isinstance(elements[0], int | Dim):
        return None
    index = elements[0]
    if index != -1 and index != dims[0] - 1:
        return f"element {index} of {data.name!r}" if isinstance(index, int) else None
    producer = data.node
    if isinstance(producer.op, ops.CumSum) and not producer.op.exclusive and not producer.op.reverse:
        return f"the sum of the elements of {producer.inputs[0].name!r} (the last element of its CumSum)"
    return f"the last element of {data.name!r}"


# Numbers that a user gives.


def resolve_data_sizes(graph: Graph, assignments: Mapping[str, Dim | int]) -> dict[str, int]:
    """Check the numbers that `--set` gives to data-dependent sizes, and return them by the sizes' present names.

    A size of the model as its file declares it may have become a number, or equal to another size, since the inputs
    were changed. The first is left out, and the second is returned under the name of the other.

    Raises:
        UsageError: If a name is unknown or is given no number, or the number contradicts the model or another number.
    """
    inference = graph.infer()
    known = data_dependent_symbols(inference)
    resolved: dict[str, int] = {}
    for name in sorted(assignments, key=lambda name: name not in known):
        reference = None if name in known else reference_names(graph)
        if name not in known and (reference is None or name not in reference.sizes):
            raise unknown_name_error("symbol", name, [*graph.symbols, *known])
        number = as_dim(assignments[name]).value
        if number is None:
            raise UsageError(f"--set {name}: that size depends on the data, and takes only a number")
        if reference is None:
            resolved[name] = number
            continue
        found = (item for item in occurrences(inference, only_data=False) if item.place == reference.sizes[name])
        item = next(found, None)
        problem = f"--set {name}={number}: with these inputs"
        if item is None:
            raise UsageError(f"{problem} the model has no such size, so leave it out")
        if item.symbol is not None and item.symbol.name in known:
            other = item.symbol.name
            if resolved.setdefault(other, number) != number:
                raise UsageError(f"{problem} that size equals {other}, which is set to {resolved[other]}")
        elif item.formula != number:
            raise UsageError(f"{problem} that size is {item.formula}, so leave it out")
    for item in occurrences(inference) if resolved else ():
        if item.symbol is not None and item.symbol.name in resolved:
            name, lower, upper = item.symbol.name, item.symbol.lower, item.symbol.upper
            if not lower <= resolved[name] <= upper:
                limit = f"at least {lower}" if resolved[name] < lower else f"at most {upper}"
                raise UsageError(f"--set {name}={resolved[name]}: with these inputs that size is {limit}")
    return resolved


def sizes_downstream(sizes: Sequence[DataSize], names: Iterable[str]) -> set[str]:
    """Return the names of the other sizes that may be computed from any of the named ones."""
    names = set(names)

    causes = {_outermost_node(size._source) for size in sizes if size.name in names}
    others = [size for size in sizes if size.name not in names and causes]
    return {size.name for size in others if not causes.isdisjoint(ancestors([_outermost_node(size._source)]))}


# Numbers from a run.


def measure_data_sizes(graph: Graph, sizes: Iterable[DataSize], run: GraphRunner) -> Measurement:
    """Run the nodes that some data-dependent sizes need, and read the sizes from their results.

    A size in a branch of an If takes a further run, once the first has shown that the branch is taken. So does a loop's
    number of trips, unless a shape shows it. A size that may differ from trip to trip is not measured.

    Raises:
        EvaluationError: If an input that is needed is missing, or a node fails.
    """
    wanted: dict[str, Occurrence] = {}
    for size in sizes:
        if size._readable:
            wanted[size.name] = min(size._readable, key=lambda x: (len(x.place.scope), x.place.kind is PlaceKind.RUNS))
    result = Measurement({}, set(wanted), [])

    def run_part(part: Graph) -> list[Datum]:
        nodes = (node for subgraph in part.walk() for node in subgraph.nodes)
        result.random_nodes.extend(node for node in nodes if _is_random(node))
        outputs = run(part)
        return [outputs[value.name] for value in part.outputs]

    scopes: list[Scope] = [()]  # The graphs that are known to run. The list grows while it is read.
    for scope in scopes:
        here = {name: item for name, item in wanted.items() if item.place.scope == scope}
        result.not_taken.difference_update(here)
        branching = {
            item.enclosing[len(scope)]: None
            for item in wanted.values()
            if len(item.place.scope) > len(scope) and item.place.scope[: len(scope)] == scope
        }
        tensors = [item.value for item in here.values() if item.place.kind is not PlaceKind.RUNS]
        data: dict[Value, Datum] = {}
        tensors = list(dict.fromkeys(map(_outer_value, [*tensors, *(node.inputs[0] for node in branching)])))
        if tensors:
            data.update(zip(tensors, run_part(graph.extract(outputs=tensors)), strict=True))
        for name, item in here.items():
            if item.place.kind is PlaceKind.RUNS:
                (trips,) = run_part(_listing_trips(graph.extract(outputs=item.value)))
                result.sizes[name] = len(np.asarray(trips))
            elif (number := _read(item, data[_outer_value(item.value)])) is not None:
                result.sizes[name] = number
        for node in branching:
            is_true = np.all(data[_outer_value(node.inputs[0])])
            taken = node.op.field_values()["then_branch" if is_true else "else_branch"]
            scopes.append((*scope, (node.outputs[0].name, node.subgraphs.index(taken))))
    return result


def _is_random(node: Node) -> bool:
    """Return whether a node draws random numbers without a seed. A Dropout does so only in training."""
    has_no_seed = not node.op.deterministic and node.op.field_values().get("seed", 0) is None
    return has_no_seed and not node.op.is_a(ops.Dropout)


def _outer_value(value: Value) -> Value:
    """Return the value that a subgraph's placeholder stands for, or else the value itself."""
    while value in (graph := value.node.graph).placeholders:
        value = graph.captures[graph.placeholders.index(value)]
    return value


def _read(item: Occurrence, datum: Datum) -> int | None:
    """Return the number at a place, given the data of its tensor, or None if the data does not show it."""
    position = item.place.position
    if isinstance(datum, list):  # The first size of a sequence is its length.
        return len(datum) if position == 0 else None
    if not isinstance(datum, np.ndarray | np.generic):
        return None
    return int(datum.shape[position] if item.place.kind is PlaceKind.DIM else datum.reshape(-1)[position])


def _listing_trips(part: Graph) -> Graph:
    """Return a graph that runs the Loop which gives the part's only output, and gives the numbers of all its trips."""
    loop = part.outputs[0].node
    body = loop.subgraphs[0].clone()
    body.add_output(ops.Identity()(body.inputs[0]))
    outputs = ops.Loop(body=body)(*loop.inputs)
    assert isinstance(outputs, tuple)  # The loop had an output, and now has one more.
    return part.extract(outputs=part.add_output(outputs[-1]))
