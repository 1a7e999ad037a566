"""`explain`, which says why a tensor has its shape.

Shape inference does not record where a dim came from, so that is reconstructed by walking upstream and comparing dims.
If an operand of the node has the very same dim, the node has only passed it on, and the walk moves to that operand.
Otherwise the node has made the dim, and is reported as a `Step`. Its sources are the operands' dims whose symbols all
occur in the new one, and the walk goes on from each of those.

The walk reads each value's `local_type`, which is the type as the shape rules see it, before it is simplified under the
conditions of the whole model.
"""

from collections.abc import Iterator, Mapping, Sequence

import attrs

from opgraph.analysis.sizes.requirements import with_named_dims
from opgraph.dims import Dim
from opgraph.dims.atoms import Origin
from opgraph.dims.expr import ONE
from opgraph.dims.ratio import Ratio
from opgraph.graph import Graph, Node, Value
from opgraph.graph.argument_checks import check_graph
from opgraph.graph.axis_map import axis_map_if_ranked
from opgraph.graph.leaves import Parameter
from opgraph.graph.printer import printable
from opgraph.graph.sub_axes import SubAxis
from opgraph.ops import Unsqueeze
from opgraph.types import ValueType
from opgraph.types.value_types import dims_in, inner_tensor_type

_OuterValues = Mapping[Value, Value]
"""For each placeholder in a subgraph, the value of the enclosing graph that it stands for."""


@attrs.frozen
class Step:
    """One step of an `Explanation`: a node that introduced or changed a dim.

    Attributes:
        node: The node.
        before: The sizes that the node made the dim from. An input of the model has none.
        after: The dim that the node made, or None if the rank became unknown here.
        note: For an input, the axis that has the dim. For a node whose result is not fully known, the reason.
    """

    node: Node
    before: tuple[Dim, ...]
    after: Dim | None
    note: str = ""

    def __str__(self) -> str:
        change = "unknown rank" if self.after is None else str(self.after)
        if self.before:
            change = f"{', '.join(map(str, self.before))} -> {change}"
        elif self.after is not None and self.after.is_static and self.node.operands:
            change = f"sets it to {change}"
        if self.note:
            change += f" ({self.note})"
        subject = f"input {self.node.outputs[0].name!r}" if self.node.op.is_a(Parameter) else str(self.node)
        return printable(f"{subject}: {change}")


@attrs.frozen
class Explanation:
    """The result of `explain`. Printing it gives a report.

    Attributes:
        value: The value that is explained.
        steps: For each axis, the steps that led to its dim, from the inputs on. If the rank is unknown, there is a
            single entry, with the step at which it was lost.
    """

    value: Value
    steps: tuple[tuple[Step, ...], ...]
    _type: ValueType = attrs.field(init=False)  # The type is stored, so that later edits do not change the report.

    @_type.default
    def _current_type(self) -> ValueType:
        return self.value.type

    def __str__(self) -> str:
        return format_explanation(self.value.name, self._type, self.steps)


def format_explanation(name: str, value_type: ValueType, steps_by_axis: Sequence[Sequence[Step]]) -> str:
    """Return the report on a value: its type, and then each axis with its steps."""
    lines = [printable(f"{name}: {value_type}")]
    dims = inner_tensor_type(value_type).known_dims
    for axis, steps in enumerate(steps_by_axis):
        lines.append("  rank" if dims is None else printable(f"  axis {axis} = {dims[axis]}"))
        lines += [f"    {step}" for step in steps]
    return "\n".join(lines)


def explain(graph: Graph, name: str) -> Explanation:
    """Follow each dim of a value back to the inputs, and list the nodes that changed it on the way.

    Args:
        graph: The model. It is not changed.
        name: The name of the value.

    Example:
        >>> x = og.parameter("x", "float32", [1, 3, "L"])
        >>> y = ops.MaxPool(kernel=[2], strides=[2])(ops.Relu()(x), name="pool")
        >>> graph = og.Graph([x], [y])
        >>> for step in og.explain(graph, y.name).steps[2]:
        ...     print(step)
        input 'x': L (axis 2)
        MaxPool 'pool': L -> L//2
    """
    check_graph(graph, "og.explain(GRAPH, name)")
    graph = with_named_dims(graph)
    graph.infer()
    value = graph.value(name)
    outer_values: dict[Value, Value] = {}
    _main_graph, *subgraphs = graph.walk()
    for subgraph in subgraphs:
        outer_values.update(zip(subgraph.placeholders, subgraph.captures))
    dims = inner_tensor_type(value.local_type).known_dims
    if dims is None:
        return Explanation(value, ((_trace_unknown_rank(value, outer_values),),))

    running_order = {node: index for index, node in enumerate(_nodes_in_running_order(graph))}
    steps_by_axis = []
    for axis, dim in enumerate(dims):
        source, source_axis = _follow_static_axis(value, axis)
        if source.node.op.is_a(Parameter) and dim.is_static and source not in outer_values:
            steps = [Step(source.node, (), dim, f"axis {source_axis}")]
        elif source_axis in _inserted_axes(source):
            steps = [Step(source.node, (), dim)]
        else:
            steps = list(dict.fromkeys(_trace_dim(source, dim, outer_values)))
        # The steps of one node are put in the order of their symbols, so that a height comes before a width.
        steps.sort(
            key=lambda step: (running_order[step.node], sorted(step.after.symbols) if step.after is not None else [])
        )
        steps_by_axis.append(tuple(steps))
    return Explanation(value, tuple(steps_by_axis))


def _nodes_in_running_order(graph: Graph) -> Iterator[Node]:
    """Yield the nodes of the inputs, and then each node followed by those of its subgraphs."""
    yield from (value.node for value in graph.leaves)
    for node in graph.nodes:
        yield node
        for subgraph in node.subgraphs:
            yield from _nodes_in_running_order(subgraph)


def _follow_static_axis(value: Value, axis: int) -> tuple[Value, int]:
    """Follow an axis of fixed size upstream for as long as the ops say which axis of their first input it is.

    Comparing sizes cannot tell such axes apart, as a tensor often has several of the same size. An axis whose size is
    not fixed is returned as it is.
    """
    dim = _dims(value)[axis]
    while dim.is_static and (earlier := _axis_of_first_input(value, axis)) is not None:
        source = value.node.inputs[0]
        if _dims(source)[earlier] != dim or source.tensor is not None:
            break
        value, axis = source, earlier
    return value, axis


def _axis_of_first_input(value: Value, axis: int) -> int | None:
    """Return the axis of its node's first input that an axis of a value runs along, or None if there is no such one."""
    node = value.node
    inputs = [None if x is None else x.local_type for x in node.inputs]
    axes = axis_map_if_ranked(node.op, inputs, [y.local_type for y in node.outputs])
    if axes is None:
        return None
    if inserted := _inserted_axes(value):
        return None if axis in inserted else axis - sum(other < axis for other in inserted)
    if axes.is_reshape:
        return None
    passages = axes.backward(value.index, SubAxis(axis, ONE, _dims(value)[axis]))
    sources = [passage.axis for passage in passages if passage.tensor == 0]
    return sources[0] if len(sources) == 1 else None


def _inserted_axes(value: Value) -> list[int]:
    """Return the axes of a value that an Unsqueeze has just added."""
    axes = value.node.inputs[1].tensor_type.values if value.made_by(Unsqueeze) else None
    return [axis % len(_dims(value)) for axis in axes or ()]


def _trace_dim(value: Value, dim: Dim, outer_values: _OuterValues) -> Iterator[Step]:
    """Yield the steps that led to one of a value's dims, in no particular order."""
    pending = [(value, dim)]
    seen = set()
    while pending:
        value, dim = pending.pop()
        if (value, dim) in seen:
            continue
        seen.add((value, dim))
        operands = _operands(value, outer_values)
        if not operands:
            dims = _dims(value)
            yield Step(value.node, (), dim, f"axis {dims.index(dim)}" if dim in dims else "")
            continue

        operands_with_dim = [operand for operand in operands if _passes_on(operand, value, dim)]
        if operands_with_dim:
            pending.append((operands_with_dim[0], dim))
            continue

        sources = _find_sources(value, dim, operands)
        pending += [(operand, size) for size, operand in sources.items()]
        # A symbol that neither the model's inputs nor the sources have was made up here, for a size that is not known.
        source_symbols = {symbol for size in sources for symbol in size.variables}
        new_symbols = [s for s in dim.variables if s.origin is not Origin.INPUT and s not in source_symbols]
        if not new_symbols:
            yield Step(value.node, tuple(sources), dim)
            continue
        yield Step(value.node, tuple(sources), dim, _why_unknown(value.node, new_symbols[0].reason))
        operand_of_unknown_rank = _first_of_unknown_rank(operands)
        if operand_of_unknown_rank is not None:
            yield _trace_unknown_rank(operand_of_unknown_rank, outer_values)


def _passes_on(operand: Value, result: Value, dim: Dim) -> bool:
    """Return whether a dim of a node's result is one that this operand had already."""
    if not dim.is_static:
        return dim in _sizes_in(operand)
    # Two numbers can be equal by chance. So a static dim must be in the data that the node rearranges, or else on the
    # same axis, counted from either end, of an operand that is no weight.
    operand_dims, result_dims = _dims(operand), _dims(result)
    rearranges_data = result.node.op.moved_inputs is not None
    if rearranges_data and operand is result.node.operands[0]:
        return dim in operand_dims
    aligned = [*zip(operand_dims, result_dims), *zip(reversed(operand_dims), reversed(result_dims))]
    is_weight = operand.tensor is not None
    return not is_weight and any(before == after == dim for before, after in aligned)


def _find_sources(result: Value, dim: Dim, operands: list[Value]) -> dict[Dim, Value]:
    """Return the sizes that a node has made one of its result's dims from, each with the first operand that has it."""
    sources: dict[Dim, Value] = {}
    if dim.is_static:
        earlier = _dim_on_same_axis(operands[0], result, dim)
        if earlier is not None and not earlier.variables:
            sources[earlier] = operands[0]
        return sources
    for operand in operands:
        for size in _sizes_in(operand):
            if size.variables and size.variables <= dim.variables:
                sources.setdefault(size, operand)
    return sources


def _dim_on_same_axis(operand: Value, result: Value, dim: Dim) -> Dim | None:
    """Return what a static dim of the result was in the operand, or None if it is unlikely to come from there."""
    operand_dims, result_dims = _dims(operand), _dims(result)
    if len(operand_dims) != len(result_dims) or dim not in result_dims:
        return None
    # A node with several inputs probably takes its channels from its weights. The channels are on axis 1 as for Conv,
    # or, in a tensor of lower rank than an image, on the last axis as for MatMul.
    channel_dims = result_dims[1:2]
    if len(result_dims) < 4:
        channel_dims.append(result_dims[-1])
    if len(result.node.inputs) > 1 and dim in channel_dims:
        return None
    return operand_dims[result_dims.index(dim)]


def _trace_unknown_rank(value: Value, outer_values: _OuterValues) -> Step:
    """Walk upstream from a value of unknown rank, and return the step at which the rank was lost."""
    while True:
        operands = _operands(value, outer_values)
        earlier = _first_of_unknown_rank(operands)
        if earlier is None:
            break
        value = earlier
    is_leaf = value not in outer_values and not value.node.operands
    reason = "no shape is declared" if is_leaf else "the rank depends on sizes or values that are not known"
    return Step(value.node, (), None, _why_unknown(value.node, reason))


def _why_unknown(node: Node, reason: str) -> str:
    """Return the reason, unless the real one is that the op has no shape rule and relies on the types in the file."""
    relies_on_declared_types = node.op.reads_hints
    return f"the op {node.op.name} is unknown" if relies_on_declared_types else reason


def _operands(value: Value, outer_values: _OuterValues) -> list[Value]:
    """Return the values that a value is computed from. For a subgraph's placeholder, that is the outer value."""
    if value in outer_values:
        return [outer_values[value]]
    return [operand for operand in value.node.operands if operand is not None]


def _first_of_unknown_rank(values: list[Value]) -> Value | None:
    return next((value for value in values if inner_tensor_type(value.local_type).known_dims is None), None)


def _dims(value: Value) -> list[Dim]:
    return list(dims_in(value.local_type))


def _sizes_in(value: Value) -> list[Dim]:
    """Return the value's dims, and the sizes that it holds as elements, as the result of a Shape does."""
    sizes = _dims(value)
    for element in value.tensor_type.elements or ():
        # A size that passes through floating point is tracked as a fraction.
        size = element.numerator if isinstance(element, Ratio) else element
        if isinstance(size, Dim):
            sizes.append(size)
    return sizes
